package proxy

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"
)

// A bodyError is a failure to read the request's body from the client.
type bodyError struct{ error }

// A requestBody can be sent to the next upstream after a failed dial. It remembers an error in
// reading from the client.
type requestBody struct {
	source  io.Reader
	started atomic.Bool
	fault   atomic.Pointer[bodyError]
}

func (b *requestBody) Read(p []byte) (int, error) {
	b.started.Store(true)
	n, err := b.source.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		b.fault.Store(&bodyError{err})
	}
	return n, err
}

func (*requestBody) Close() error { return nil }

// watch has a response's body closed if the upstream goes silent.
func (p *Pool) watch(response *http.Response, from *url.URL) (*http.Response, error) {
	body := response.Body
	if status := response.StatusCode; status < http.StatusOK {
		conn, writable := body.(io.ReadWriteCloser)
		asked := response.Request.Header.Get("Upgrade")
		if !writable || asked == "" || !strings.EqualFold(asked, response.Header.Get("Upgrade")) {
			_ = body.Close()
			return nil, fmt.Errorf("%s: status %d does not answer the request", from.Host, status)
		}
		limit := p.limits.TunnelTimeout
		response.Body = &tunnel{conn, limit, time.AfterFunc(limit, func() { _ = conn.Close() })}
		return response, nil
	}
	if body != http.NoBody {
		response.Body = &responseBody{ReadCloser: body, from: from, request: response.Request, limit: p.limits.UpstreamTimeout}
	}
	return response, nil
}

// A responseBody fails if the upstream is silent for too long. Time spent waiting for a slow
// client does not count.
type responseBody struct {
	io.ReadCloser
	from    *url.URL
	request *http.Request
	limit   time.Duration
	silence *time.Timer
}

func (b *responseBody) Read(p []byte) (int, error) {
	if b.silence == nil {
		b.silence = time.AfterFunc(b.limit, func() { _ = b.Close() })
	}
	b.silence.Reset(b.limit)
	n, err := b.ReadCloser.Read(p)
	if !b.silence.Stop() && err != nil {
		err = fmt.Errorf("nothing came for %v", b.limit)
	}
	if err != nil && !errors.Is(err, io.EOF) && b.request.Context().Err() == nil {
		slog.Error("an upstream's response broke off", "upstream", b.from.Host, "error", err)
	}
	return n, err
}

// A tunnel is the upstream's end of a WebSocket. Traffic either way keeps it open.
type tunnel struct {
	conn    io.ReadWriteCloser
	limit   time.Duration
	silence *time.Timer
}

func (t *tunnel) Read(p []byte) (int, error)  { return t.moved(t.conn.Read(p)) }
func (t *tunnel) Write(p []byte) (int, error) { return t.moved(t.conn.Write(p)) }

func (t *tunnel) moved(n int, err error) (int, error) {
	if n > 0 {
		t.silence.Reset(t.limit)
	}
	return n, err
}

func (t *tunnel) Close() error {
	t.silence.Stop()
	return t.conn.Close()
}
