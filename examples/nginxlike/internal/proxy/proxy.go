package proxy

import (
	"context"
	"errors"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"sync"

	"github.com/duet/duet/examples/nginxlike/internal/config"
)

// StatusClientGone is logged, as by nginx, when the client has left before its response. It is never sent.
const StatusClientGone = 499

const copyBufferBytes = 32 << 10

// Handler serves a route. It passes the request's path and query on as it finds
// them. It answers its own failures through refuse, and panics with
// [http.ErrAbortHandler] if a response breaks off.
func (p *Pool) Handler(route config.Proxy, refuse func(w http.ResponseWriter, status int)) http.Handler {
	handler := &httputil.ReverseProxy{
		Rewrite:    func(r *httputil.ProxyRequest) { rewrite(r, p.trusted, route.IsH2C()) },
		Transport:  newBalancer(p, route.Upstreams),
		BufferPool: &p.buffers,
		ErrorLog:   log.New(io.Discard, "", 0), // ErrorHandler and responseBody log these errors with more detail
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			status := statusOf(r.Context(), err)
			if status >= http.StatusInternalServerError {
				slog.Error("no answer from upstream", "path", route.Path, "error", err)
			}
			refuse(w, status)
		},
	}
	if route.Gzip {
		handler.ModifyResponse = p.compressResponse
	}
	return handler
}

// statusOf returns the status for a failed request: 4xx if the client caused the failure, and 5xx
// if the upstream did.
func statusOf(request context.Context, err error) int {
	if bad, ok := errors.AsType[*bodyError](err); ok {
		return BodyStatus(bad.error)
	}
	switch {
	case request.Err() != nil:
		return StatusClientGone
	case isTimeout(err):
		return http.StatusGatewayTimeout
	}
	return http.StatusBadGateway
}

// BodyStatus is the answer to a request whose body could not be read.
func BodyStatus(err error) int {
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return http.StatusRequestEntityTooLarge
	}
	if isTimeout(err) {
		return http.StatusRequestTimeout
	}
	return http.StatusBadRequest
}

func isTimeout(err error) bool {
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout()
}

type bufferPool struct{ pool sync.Pool }

func (b *bufferPool) Get() []byte {
	if buffer, ok := b.pool.Get().(*[copyBufferBytes]byte); ok {
		return buffer[:]
	}
	return make([]byte, copyBufferBytes)
}

func (b *bufferPool) Put(buffer []byte) { b.pool.Put((*[copyBufferBytes]byte)(buffer)) }
