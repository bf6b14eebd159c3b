package daemon

import (
	"sync/atomic"

	"github.com/valyala/fasthttp"
)

// FastHTTP returns a Server for a fasthttp server. It wraps the handler, to close connections during shutdown.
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
