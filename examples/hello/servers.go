package main

import (
	"io"
	"net/http"

	"github.com/panjf2000/gnet/v2"
	"github.com/valyala/fasthttp"

	"github.com/duet/duet/examples/hello/gnethello"
	"github.com/duet/duet/examples/internal/daemon"
	"github.com/duet/duet/libos/gnetrun"
)

var servers = map[string]func() daemon.Server{"http": newHTTP, "fasthttp": newFastHTTP, "gnet": newGnet}

func newHTTP() daemon.Server {
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", gnethello.ContentType)
		_, _ = io.WriteString(w, gnethello.Body)
	})}
	return daemon.OnListener(server.Serve, server.Shutdown)
}

func newFastHTTP() daemon.Server {
	server := &fasthttp.Server{
		Handler: func(ctx *fasthttp.RequestCtx) {
			ctx.SetContentType(gnethello.ContentType)
			ctx.SetBodyString(gnethello.Body)
		},
		ReadBufferSize:               gnethello.MaxHeadBytes,
		NoDefaultServerHeader:        true, // so that all three send the same fields
		DisablePreParseMultipartForm: true,
		SecureErrorLogMessage:        true,
	}
	return daemon.OnListener(server.Serve, server.ShutdownWithContext)
}

func newGnet() daemon.Server {
	handler := new(gnethello.Handler)
	server := &gnetrun.Server{Handler: handler, Options: []gnet.Option{gnet.WithMulticore(true)}}
	return daemon.Server{Stop: server.Stop, Run: func(address string, ready func(string)) error {
		handler.Ready = func() { ready(address) }
		return server.Run("tcp://" + address)
	}}
}
