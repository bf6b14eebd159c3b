package server

import (
	"crypto/tls"
	"errors"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http2"
)

// The phases of a connection, as Shutdown sees them.
const (
	idle int32 = iota // also while a header arrives, and in a tunnel
	busy
	closing
)

// A conn is a client's connection.
type conn struct {
	server   *Server
	listener *listener
	port     *port // as it was when the client connected
	raw      sendTimeoutConn
	phase    atomic.Int32
	goAway   atomic.Pointer[func()] // on HTTP/2
}

func newConn(s *Server, ln *listener, raw net.Conn) *conn {
	c := &conn{server: s, listener: ln, port: ln.port.Load()}
	c.raw.Conn = raw
	c.raw.limit.Store(int64(c.port.limits.SendTimeout))
	return c
}

// current returns the settings for a request, and whether the connection may carry another. If its
// listener has been removed, or has changed to or from TLS, it gets one last answer with the old
// settings.
func (c *conn) current() (p *port, open bool) {
	if p = c.listener.port.Load(); p.secure != c.port.secure {
		return c.port, false
	}
	if limit := int64(p.limits.SendTimeout); c.raw.limit.Load() != limit {
		c.raw.limit.Store(limit)
	}
	return p, !c.listener.closed.Load() && !c.server.Leaving.Load()
}

// client returns the peer's address without a zone, which readers of the log would not expect.
func (c *conn) client() netip.Addr {
	if addr, ok := c.raw.RemoteAddr().(*net.TCPAddr); ok {
		return addr.AddrPort().Addr().Unmap().WithZone("")
	}
	return netip.Addr{}
}

func (c *conn) serve(s *session) {
	defer c.server.conns.remove(c)
	defer c.raw.Close()
	defer func() {
		if cause := recover(); cause != nil && cause != http.ErrAbortHandler { //nolint:errorlint // it is never wrapped
			slog.Error("a fault of ours ended a connection", "panic", cause, "stack", string(debug.Stack()))
		}
	}()
	if c.raw.rearm() != nil {
		return
	}
	if !c.port.secure {
		s.serve(c, &c.raw, nil)
		return
	}
	secured := tls.Server(keptOpen{&c.raw}, c.port.tls)
	_ = secured.SetReadDeadline(time.Now().Add(c.port.limits.HeaderTimeout))
	if err := secured.Handshake(); err != nil {
		if plain, ok := errors.AsType[tls.RecordHeaderError](err); ok && plain.Conn != nil {
			const text = "400 Bad Request: this port speaks TLS, so use https://\n"
			_, _ = plain.Conn.Write([]byte("HTTP/1.0 400 Bad Request\r\nContent-Type: text/plain\r\n\r\n" + text))
			linger(&c.raw, &c.raw)
		}
		return
	}
	if state := secured.ConnectionState(); state.NegotiatedProtocol == http2.NextProtoTLS {
		c.serveHTTP2(secured)
		linger(secured, &c.raw) // a client acknowledges data for as long as it reads
	} else if s.serve(c, secured, &state) {
		// Only a stream that is whole may end with close_notify.
		_ = secured.Close()
	}
}

// keptOpen leaves closing to conn.serve, which may want to linger first.
type keptOpen struct{ net.Conn }

func (keptOpen) Close() error { return nil }

func (c *conn) askToLeave() {
	if goAway := c.goAway.Load(); goAway != nil {
		(*goAway)()
	}
}

func (c *conn) closeIfIdle() {
	if c.askToLeave(); c.phase.CompareAndSwap(idle, closing) {
		_ = c.raw.Close()
	}
}

type connSet struct {
	mu   sync.Mutex
	open map[*conn]struct{}
}

// add returns how many were open before, unless that is the limit.
func (s *connSet) add(c *conn, limit int) (others int, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.open) >= limit {
		return 0, false
	}
	if s.open == nil {
		s.open = map[*conn]struct{}{}
	}
	s.open[c] = struct{}{}
	return len(s.open) - 1, true
}

func (s *connSet) remove(c *conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.open, c)
}

func (s *connSet) count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.open)
}

func (s *connSet) each(do func(*conn)) {
	s.mu.Lock()
	open := slices.Collect(maps.Keys(s.open))
	s.mu.Unlock()
	for _, c := range open {
		do(c)
	}
}
