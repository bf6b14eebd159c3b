package server

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/net/http2"

	"github.com/duet/duet/examples/nginxlike/internal/accesslog"
	"github.com/duet/duet/examples/nginxlike/internal/config"
	"github.com/duet/duet/examples/nginxlike/internal/proxy"
	"github.com/duet/duet/examples/nginxlike/internal/static"
)

const (
	maxStreams = 128
	// maxFrameBytes is the least that the protocol allows. A whole frame is read into memory.
	maxFrameBytes = 16 << 10
	// streamPieceBytes is how much a client must take of a stream within each send timeout.
	streamPieceBytes = 64 << 10
)

// discardedLog takes the HTTP/2 library's messages, since any client could flood the log with them.
var discardedLog = log.New(io.Discard, "", 0)

// serveHTTP2 serves one connection, which package net/http offers no way to do.
//
//nolint:staticcheck // see above
func (c *conn) serveHTTP2(stream net.Conn) {
	limits := &c.port.limits
	base := &http.Server{MaxHeaderBytes: limits.HeaderBytes, ErrorLog: discardedLog}
	h2 := &http2.Server{MaxConcurrentStreams: maxStreams, MaxReadFrameSize: maxFrameBytes, IdleTimeout: limits.IdleTimeout}
	if http2.ConfigureServer(base, h2) != nil || stream.SetReadDeadline(time.Time{}) != nil || !c.phase.CompareAndSwap(idle, busy) {
		return
	}
	// The only way to have GOAWAY sent is to shut down a server, so each connection has its own.
	goAway := func() { _ = base.Shutdown(context.Background()) }
	c.goAway.Store(&goAway)
	h2.ServeConn(stream, &http2.ServeConnOpts{Context: serverContext, BaseConfig: base, Handler: http.HandlerFunc(c.serveStream)})
}

func (c *conn) serveStream(inner http.ResponseWriter, r *http.Request) {
	arrived := time.Now()
	port, open := c.current()
	w := &streamWriter{ResponseWriter: inner, control: http.NewResponseController(inner), limits: &port.limits, last: !open, isHead: r.Method == http.MethodHead}
	origin := func() proxy.Origin { return port.trusted.Origin(c.client(), c.port.secure, r.Header.Values) }
	if log := &c.server.log; log.On() {
		defer func() {
			log.Add(&accesslog.Entry{
				Client: origin().Client, Time: arrived, RequestLine: []byte(r.Method + " " + r.RequestURI + " " + r.Proto),
				Referer: []byte(r.Referer()), UserAgent: []byte(r.UserAgent()), Status: w.status, BodyBytes: w.bodyBytes,
			})
		}()
	}
	defer w.allowSend() // for what is still buffered
	var t target
	if status := checkStream(r, &t); status != 0 {
		sendStatus(w, status)
		return
	}
	d := port.decide(&t, r.ContentLength, origin)
	if d.route != nil {
		out := *r
		out.URL, out.Host, w.limits = d.host.upstreamURL(d.route, &t), string(t.authority), d.limits
		w.forward(d.handler(&t), &out)
		return
	}
	request := static.Request{Method: []byte(r.Method), Path: t.path, Query: t.query}
	for name, values := range r.Header {
		for _, value := range values {
			request.SetField([]byte(name), []byte(value))
		}
	}
	response := d.respond(arrived, &t, &request, new([]static.Field))
	w.send(&response)
}

// checkStream fills in t, or returns the status that refuses the request.
func checkStream(r *http.Request, t *target) int {
	switch status := checkMethod([]byte(r.Method)); {
	case status != 0:
		return status
	case len(r.RequestURI) > maxTargetBytes:
		return http.StatusRequestURITooLong
	case r.Host == "" || !t.parse([]byte(r.RequestURI), []byte(r.Host)):
		return http.StatusBadRequest
	}
	return 0
}

// A streamWriter counts a response, and resets a stream that the client stops taking.
type streamWriter struct {
	http.ResponseWriter
	control *http.ResponseController
	limits  *config.Limits
	isHead  bool
	last    bool // the connection is to take no more requests
	// relaying means that the next piece may be long in coming, through no fault of the client's.
	relaying  bool
	status    int
	bodyBytes int64
}

func (w *streamWriter) allowSend() {
	_ = w.control.SetWriteDeadline(time.Now().Add(w.limits.SendTimeout))
}

func (w *streamWriter) WriteHeader(status int) {
	if header := w.Header(); status >= http.StatusOK {
		w.status = status
		if w.last {
			header.Set("Connection", "close") // the library turns this into GOAWAY
		}
		header["Content-Type"] = header.Values("Content-Type") // even if nil: then it guesses none
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *streamWriter) Write(p []byte) (written int, err error) {
	if w.isHead {
		return len(p), nil
	}
	for piece := range slices.Chunk(p, streamPieceBytes) {
		w.allowSend()
		n, err := w.ResponseWriter.Write(piece)
		written, w.bodyBytes = written+n, w.bodyBytes+int64(n)
		if err != nil {
			return written, err
		}
	}
	if w.relaying {
		err = w.control.Flush()
		_ = w.control.SetWriteDeadline(time.Time{})
	}
	return written, err
}

func (w *streamWriter) Flush() { _ = w.control.Flush() }

func (w *streamWriter) send(r *static.Response) {
	w.Header().Set("Server", name)
	if sendHeader(w, r); r.Stream == nil {
		_, _ = r.Body.WriteTo(w)
		return
	}
	defer r.Stream.Close()
	if !w.isHead && !copyStream(r, func(piece []byte) error { _, err := w.Write(piece); return err }) {
		panic(http.ErrAbortHandler) // resets the stream
	}
}

func (w *streamWriter) forward(handler http.Handler, r *http.Request) {
	w.relaying = true
	content := &streamBody{control: w.control, limit: w.limits.BodyTimeout, content: http.MaxBytesReader(nil, r.Body, w.limits.BodyBytes)}
	defer content.Close()
	r.Body = content
	handler.ServeHTTP(w, r)
}

// A streamBody gives the client a time for each piece. A transport may read it
// after the handler has returned, when the stream's controls must be left alone.
type streamBody struct {
	content io.ReadCloser
	limit   time.Duration

	mu      sync.Mutex
	control *http.ResponseController // nil once closed
}

func (b *streamBody) Read(p []byte) (int, error) {
	b.setDeadline(time.Now().Add(b.limit))
	defer b.setDeadline(time.Time{})
	return b.content.Read(p)
}

func (b *streamBody) setDeadline(at time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.control != nil {
		_ = b.control.SetReadDeadline(at)
	}
}

func (b *streamBody) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.control = nil
	return b.content.Close()
}
