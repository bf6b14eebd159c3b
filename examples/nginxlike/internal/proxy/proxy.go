// Package proxy passes requests on to upstream servers over HTTP/1.1. Bodies
// stream both ways, and a WebSocket becomes a tunnel. A [Pool] keeps the
// connections, and makes a handler for each group of upstreams.
//
// Any goroutine may call a Pool or a handler.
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

// StatusClientGone is for the log alone, where nginx uses it too: nobody is left to send it to.
const StatusClientGone = 499

const copyBufferBytes = 32 << 10

// Handler serves a route. It passes the request's path and query on as it finds
// them. It answers its own failures through refuse, and panics with
// [http.ErrAbortHandler] if a response breaks off.
func (p *Pool) Handler(route config.Proxy, refuse func(w http.ResponseWriter, status int)) http.Handler {
	return &httputil.ReverseProxy{
		Rewrite:    rewrite,
		Transport:  newBalancer(p, route.Upstreams),
		BufferPool: &p.buffers,
		ErrorLog:   log.New(io.Discard, "", 0), // the balancer says it better
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			status := statusOf(r.Context(), err)
			if status >= http.StatusInternalServerError {
				slog.Error("no answer from upstream", "path", route.Path, "error", err)
			}
			refuse(w, status)
		},
	}
}

// statusOf blames the client or the upstream.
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
