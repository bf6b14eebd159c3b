package proxy

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/duet/duet/examples/nginxlike/internal/compress"
	"github.com/duet/duet/examples/nginxlike/internal/config"
)

const (
	maxIdlePerUpstream = 256
	idleUpstreamLife   = 30 * time.Second
	maxResponseHeader  = 64 << 10
)

// A Dial opens a connection, as libos.DialContext does.
type Dial func(ctx context.Context, network, address string) (net.Conn, error)

// A Pool keeps connections to upstreams between requests.
type Pool struct {
	dial    Dial
	limits  config.Limits
	trusted Trusted
	// transports has one for each upstream. It changes only while handlers are made.
	transports  map[url.URL]*http.Transport
	buffers     bufferPool
	compressors compress.Slots
	measured    chan struct{} // a semaphore for the bodies that are held to learn their length
}

// A dialError means that the upstream has seen nothing of the request.
type dialError struct{ error }

func (e *dialError) Unwrap() error { return e.error }

// NewPool returns a pool without connections.
func NewPool(dial Dial, limits config.Limits, trusted Trusted) *Pool {
	return &Pool{
		dial: dial, limits: limits, trusted: trusted, transports: map[url.URL]*http.Transport{},
		compressors: make(compress.Slots, maxCompressors), measured: make(chan struct{}, maxMeasured),
	}
}

// transportFor returns the transport of an upstream, which all its routes share.
func (p *Pool) transportFor(upstream *url.URL) *http.Transport {
	if t := p.transports[*upstream]; t != nil {
		return t
	}
	dial := p.dial
	if upstream.Scheme == config.Unix {
		dial = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", upstream.Path)
		}
	}
	t := &http.Transport{
		DialContext:            connector(dial, p.limits, false),
		DialTLSContext:         connector(dial, p.limits, true),
		DisableCompression:     true,
		MaxIdleConnsPerHost:    maxIdlePerUpstream,
		IdleConnTimeout:        idleUpstreamLife,
		MaxResponseHeaderBytes: maxResponseHeader,
		ResponseHeaderTimeout:  p.limits.UpstreamTimeout,
	}
	if upstream.Scheme == config.H2C {
		t.Protocols, t.ResponseHeaderTimeout = new(http.Protocols), 0 // a gRPC server sends its header with its first message
		t.Protocols.SetUnencryptedHTTP2(true)
	}
	p.transports[*upstream] = t
	return t
}

// connector counts the handshake as part of reaching an upstream, so that the next is tried if it fails.
func connector(dial Dial, limits config.Limits, secure bool) Dial {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, limits.ConnectTimeout)
		defer cancel()
		raw, err := dial(ctx, network, address)
		if err != nil {
			return nil, &dialError{err}
		}
		c := timedWriter{raw, limits.UpstreamTimeout}
		if !secure {
			return c, nil
		}
		name, _, _ := net.SplitHostPort(address) // a Transport always adds the port
		secured := tls.Client(c, &tls.Config{ServerName: name, MinVersion: tls.VersionTLS12})
		if err := secured.HandshakeContext(ctx); err != nil {
			_ = raw.Close()
			return nil, &dialError{err}
		}
		return secured, nil
	}
}

// Retire closes the idle connections. Requests under way go on.
func (p *Pool) Retire() {
	for _, t := range p.transports {
		t.CloseIdleConnections()
	}
}

// A timedWriter gives up on an upstream that stops reading, which a Transport never does.
type timedWriter struct {
	net.Conn
	limit time.Duration
}

func (c timedWriter) Write(p []byte) (int, error) {
	if err := c.SetWriteDeadline(time.Now().Add(c.limit)); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}
