package server

import (
	"bufio"
	"bytes"
	"context"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/duet/duet/examples/nginxlike/internal/proxy"
	"github.com/duet/duet/examples/nginxlike/internal/static"
)

// A responseWriter lets a proxy handler write to a session. It buffers nothing, so Flush does nothing.
type responseWriter struct {
	s           *session
	header      http.Header
	request     context.Context // ends if the client goes
	body        *body
	stopReading func()
	chunked     bool
}

var (
	_ http.Flusher  = (*responseWriter)(nil)
	_ http.Hijacker = (*responseWriter)(nil)

	framingFields = map[string]bool{"Content-Length": true, "Transfer-Encoding": true, "Connection": true}
)

func (w *responseWriter) Header() http.Header { return w.header }

func (w *responseWriter) Flush() {}

func (w *responseWriter) WriteHeader(status int) {
	s := w.s
	if w.request.Err() != nil {
		s.status, s.broken = proxy.StatusClientGone, true
		return
	}
	head := bytes.NewBuffer(appendStatusLine(make([]byte, 0, 512), status))
	_ = w.header.WriteSubset(head, framingFields)
	if status < http.StatusOK {
		if !s.legacy && status != http.StatusContinue {
			_, _ = s.write(append(head.Bytes(), "\r\n"...))
		}
		return
	}
	if w.header.Get("Date") == "" {
		head.Write(s.date.at(time.Now()))
	}
	s.status = status
	if !w.body.ended.Load() {
		s.keepAlive, s.unread = false, true
	}
	if _, open := s.conn.current(); !open {
		s.keepAlive = false
	}
	length, err := strconv.ParseInt(w.header.Get("Content-Length"), 10, 64)
	if err != nil {
		length = static.UnknownLength
	}
	var whole []byte
	whole, w.chunked = s.finishHead(head.Bytes(), length)
	_, _ = s.write(whole)
	clear(w.header)
}

func (w *responseWriter) Write(p []byte) (int, error) {
	if w.s.broken {
		return 0, net.ErrClosed
	}
	if !w.s.isHead && mayHaveBody(w.s.status) {
		if err := w.s.writeBody(p, w.chunked); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

// writeTrailer sends the fields that were set after the header had gone.
func (w *responseWriter) writeTrailer() {
	trailer := http.Header{}
	for name, values := range w.header {
		trailer[strings.TrimPrefix(name, http.TrailerPrefix)] = values
	}
	end := bytes.NewBufferString("0\r\n")
	_ = trailer.WriteSubset(end, framingFields)
	_, _ = w.s.write(append(end.Bytes(), "\r\n"...))
}

func (w *responseWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	s := w.s
	w.stopReading()
	s.status, s.keepAlive = http.StatusSwitchingProtocols, false
	s.conn.phase.Store(idle) // a tunnel has no end for a shutdown to wait for
	tunnel := s.handOver()
	return tunnel, bufio.NewReadWriter(tunnel.in, bufio.NewWriter(s.stream)), s.stream.SetReadDeadline(time.Time{})
}

// A tunnelConn starts with what the client sent right behind its request.
type tunnelConn struct {
	net.Conn
	in *bufio.Reader
}

func (c *tunnelConn) Read(p []byte) (int, error) { return c.in.Read(p) }
