package server

import (
	"bufio"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/duet/duet/examples/nginxlike/internal/accesslog"
	"github.com/duet/duet/examples/nginxlike/internal/config"
	"github.com/duet/duet/examples/nginxlike/internal/proxy"
	"github.com/duet/duet/examples/nginxlike/internal/static"
	"github.com/duet/duet/libos"
)

// A session speaks HTTP/1.x, on one connection after another.
type session struct {
	conn   *conn
	port   *port
	stream net.Conn // the connection, or TLS on it
	tls    *tls.ConnectionState
	joins  int // the longest body that is copied behind its header
	// in is the same reader as small, until a header needs a larger buffer.
	in, small *bufio.Reader
	readBy    time.Time // the stream's deadline

	now    time.Time
	date   dateField
	header fasthttp.RequestHeader
	target target
	fields []static.Field // scratch memory for a response
	line   []byte         // the request's first, if it is logged
	exchange
}

// An exchange is the state of one request.
type exchange struct {
	request        static.Request
	limits         *config.Limits // those of its route
	referer        []byte
	isHead         bool
	legacy         bool // HTTP/1.0
	awaitsContinue bool
	keepAlive      bool
	unread         bool // the client may still be sending
	broken         bool // the response is not whole
	status         int
	bodyBytes      int64
}

func newSession() *session {
	s := &session{small: bufio.NewReaderSize(nil, firstBufferBytes)}
	s.header.SetNoDefaultContentType(true)
	return s
}

// serve reports whether the connection ended in good order.
func (s *session) serve(c *conn, stream net.Conn, state *tls.ConnectionState) bool {
	s.conn, s.port, s.stream, s.tls = c, c.port, stream, state
	s.in, s.readBy, s.now = s.small, time.Time{}, time.Now()
	s.in.Reset(stream)
	s.joins = joinedBytes
	if isOnDuet(c.raw.Conn) && state == nil {
		s.joins = joinedOnDuet
	}
	defer s.release()
	if state == nil && c.port.takesH2C && s.startsHTTP2() {
		c.serveHTTP2(keptOpen{s.handOver()})
		linger(stream, &c.raw)
		return true
	}
	for first := true; s.serveRequest(first); first = false {
	}
	if s.broken {
		return false
	}
	if s.unread {
		linger(stream, &c.raw)
	}
	return true
}

// startsHTTP2 reports whether the client sends HTTP/2's preface, whose method no other request has (RFC 9113 3.3).
func (s *session) startsHTTP2() bool {
	const start = "PRI "
	s.allowRead(s.now, s.port.limits.HeaderTimeout)
	first, _ := s.in.Peek(len(start)) // the next read meets any error again
	return string(first) == start
}

// handOver returns the connection with what has been read of it. Its new user may
// outlast the request, so the session leaves it the buffer and goes on with another.
func (s *session) handOver() *tunnelConn {
	c := &tunnelConn{s.stream, s.in}
	s.small = bufio.NewReaderSize(nil, firstBufferBytes)
	s.in = s.small
	return c
}

func (s *session) origin() proxy.Origin {
	return s.port.trusted.Origin(s.conn.client(), s.tls != nil, func(name string) (lines []string) {
		for _, line := range s.header.PeekAll(name) {
			lines = append(lines, string(line))
		}
		return lines
	})
}

// isOnDuet reports whether c is a connection of Duet's stack. On every link, a listener may also
// return the kernel's connections.
func isOnDuet(c net.Conn) bool {
	_, tcp := c.(libos.TCPConn)
	_, kernels := c.(io.ReaderFrom) // only those can use sendfile
	return tcp && !kernels
}

// release clears the session, so that an idle worker keeps no connection or configuration alive.
func (s *session) release() {
	s.small.Reset(nil)
	s.conn, s.port, s.stream, s.tls, s.in, s.exchange = nil, nil, nil, nil, nil, exchange{}
}

// allowRead moves the deadline only if it is more than a little off, which on a busy connection is seldom.
func (s *session) allowRead(from time.Time, limit time.Duration) {
	slack := limit / 16
	if left := s.readBy.Sub(from); left < limit || left > limit+slack {
		s.readBy = from.Add(limit + slack)
		_ = s.stream.SetReadDeadline(s.readBy) // the read fails too
	}
}

// serveRequest reports whether the connection may carry another.
func (s *session) serveRequest(first bool) bool {
	s.exchange = exchange{}
	head, refusal := s.awaitHead(first)
	if refusal == hungUp || !s.conn.phase.CompareAndSwap(idle, busy) {
		return false
	}
	arrived := time.Now()
	s.now = arrived
	s.port, s.keepAlive = s.conn.current()
	logged := s.conn.server.log.On()
	if logged {
		line, _ := firstLine(head)
		s.line = append(s.line[:0], line[:min(len(line), maxTargetBytes)]...)
	}
	if refusal == 0 {
		refusal = s.readRequest(head)
	} else {
		s.header.Reset()
	}
	if refusal != 0 {
		s.isHead = len(head) > 5 && string(head[:5]) == "HEAD "
		s.refuse(refusal)
	} else {
		s.answer(head)
	}
	if logged {
		s.conn.server.log.Add(&accesslog.Entry{
			Client: s.origin().Client, Time: arrived, RequestLine: s.line, Referer: s.referer, UserAgent: s.header.UserAgent(),
			Status: s.status, BodyBytes: s.bodyBytes,
		})
	}
	s.conn.phase.CompareAndSwap(busy, idle)
	s.now = arrived.Add(time.Since(arrived)) // half the cost of time.Now
	s.unread = s.unread || s.in.Buffered() > 0
	return s.keepAlive && !s.broken
}

// readRequest returns the status that refuses the request, or 0.
func (s *session) readRequest(head []byte) int {
	if status := checkFields(head); status != 0 {
		s.header.Reset()
		return status
	}
	if s.parseHead(head) != nil {
		return http.StatusBadRequest
	}
	h := &s.header
	s.request.Method, s.isHead, s.legacy = h.Method(), h.IsHead(), !h.IsHTTP11()
	for name, value := range h.All() {
		switch string(name) {
		case "Referer":
			s.referer = value
		case "Expect":
			s.awaitsContinue = !s.legacy && equalFold(value, "100-continue")
		default:
			s.request.SetField(name, value)
		}
	}
	if status := checkMethod(h.Method()); status != 0 {
		return status
	}
	if !s.target.parse(h.RequestURI(), h.Host()) {
		return http.StatusBadRequest
	}
	s.request.Path, s.request.Query = s.target.path, s.target.query
	s.keepAlive = s.keepAlive && !h.ConnectionClose()
	return 0
}

func (s *session) answer(head []byte) {
	d := s.port.decide(&s.target, int64(s.header.ContentLength()), s.origin)
	s.limits = d.limits
	switch {
	case d.route != nil:
		s.forward(d.handler(&s.target), d.host.upstreamURL(d.route, &s.target), head)
		return
	case !s.hasBody():
	case s.awaitsContinue || d.tooLarge || d.toHTTPS:
		s.keepAlive, s.unread = false, true // the body is not wanted, but may come all the same
	default:
		if _, err := io.Copy(io.Discard, s.newBody()); err != nil {
			s.refuse(proxy.BodyStatus(err))
			return
		}
	}
	response := d.respond(s.now, &s.target, &s.request, &s.fields)
	s.send(&response)
}

// refuse ends the connection, since nobody knows where the next request would start.
func (s *session) refuse(status int) {
	s.keepAlive, s.unread = false, true
	page := static.StatusPage(status)
	s.send(&page)
}
