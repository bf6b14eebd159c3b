package proxy

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"time"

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
	transport *http.Transport
	limits    config.Limits
	buffers   bufferPool
}

// A dialError means that the upstream has seen nothing of the request.
type dialError struct{ error }

func (e *dialError) Unwrap() error { return e.error }

// NewPool returns a pool without connections.
func NewPool(dial Dial, limits config.Limits) *Pool {
	return &Pool{limits: limits, transport: &http.Transport{
		DialContext:            connector(dial, limits, false),
		DialTLSContext:         connector(dial, limits, true),
		DisableCompression:     true,
		MaxIdleConnsPerHost:    maxIdlePerUpstream,
		IdleConnTimeout:        idleUpstreamLife,
		MaxResponseHeaderBytes: maxResponseHeader,
		ResponseHeaderTimeout:  limits.UpstreamTimeout,
	}}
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
func (p *Pool) Retire() { p.transport.CloseIdleConnections() }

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
