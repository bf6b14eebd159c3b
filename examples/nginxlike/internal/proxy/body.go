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

	"github.com/duet/duet/examples/nginxlike/internal/config"
)

// A bodyError is a failure to read the request's body from the client.
type bodyError struct{ error }

// The states of a requestBody.
const (
	unread int32 = iota
	started
	closedUnread
	closedStarted
)

// A requestBody lends a client's body to one upstream. If that has read none of it, as after a
// failed dial, it can be lent to the next. It remembers an error in reading from the client.
type requestBody struct {
	source io.ReadCloser
	state  atomic.Int32
	fault  atomic.Pointer[bodyError]
}

func (b *requestBody) Read(p []byte) (int, error) {
	if b.state.CompareAndSwap(unread, started); b.state.Load() != started {
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := b.source.Read(p)
	if err != nil && !errors.Is(err, io.EOF) && b.state.Load() == started {
		b.fault.Store(&bodyError{err})
	}
	return n, err
}

// withdraw ends the loan if the client's body is still whole, and reports whether it is.
func (b *requestBody) withdraw() bool {
	return b.state.CompareAndSwap(unread, closedUnread) || b.state.Load() == closedUnread
}

// Close ends a read that waits, since an HTTP/2 transport cannot finish a response until then.
func (b *requestBody) Close() error {
	if b.withdraw() {
		return nil
	}
	b.state.Store(closedStarted)
	return b.source.Close()
}

// watch has a response's body closed if the upstream goes silent.
func (p *Pool) watch(response *http.Response, from *url.URL) (*http.Response, error) {
	body := response.Body
	if status := response.StatusCode; status < http.StatusOK {
		conn, writable := body.(io.ReadWriteCloser)
		asked := response.Request.Header.Get("Upgrade")
		if !writable || asked == "" || !strings.EqualFold(asked, response.Header.Get("Upgrade")) {
			_ = body.Close()
			return nil, fmt.Errorf("%s: status %d does not answer the request", nameOf(from), status)
		}
		limit := p.limits.TunnelTimeout
		response.Body = &tunnel{conn, limit, time.AfterFunc(limit, func() { _ = conn.Close() })}
		return response, nil
	}
	if body != http.NoBody && from.Scheme != config.H2C { // whose streams may pause for as long as they like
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
		slog.Error("an upstream's response broke off", "upstream", nameOf(b.from), "error", err)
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
