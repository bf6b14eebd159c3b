package daemon

import (
	"sync/atomic"

	"github.com/valyala/fasthttp"
)

// FastHTTP makes a Server of fasthttp's, whose handler it wraps.
func FastHTTP(server *fasthttp.Server) Server {
	leaving, handle := new(atomic.Bool), server.Handler
	server.Handler = func(ctx *fasthttp.RequestCtx) {
		if handle(ctx); leaving.Load() {
			ctx.SetConnectionClose()
		}
	}
	open := func() int { return int(server.GetCurrentConcurrency()) }
	return OnListener(server.Serve, server.ShutdownWithContext, LameDuck{Leaving: leaving, Open: open})
}
