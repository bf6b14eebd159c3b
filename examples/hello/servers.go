package main

import (
	"io"
	"net"
	"net/http"
	"sync/atomic"

	"github.com/panjf2000/gnet/v2"
	"github.com/valyala/fasthttp"

	"github.com/duet/duet/examples/hello/gnethello"
	"github.com/duet/duet/examples/internal/daemon"
	"github.com/duet/duet/libos/gnetrun"
)

var servers = map[string]func() daemon.Server{"http": newHTTP, "fasthttp": newFastHTTP, "gnet": newGnet}

func newHTTP() daemon.Server {
	var leaving atomic.Bool
	var open atomic.Int64
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if leaving.Load() { // SetKeepAlivesEnabled would also close connections that are between requests
			w.Header().Set("Connection", "close")
		}
		w.Header().Set("Content-Type", gnethello.ContentType)
		_, _ = io.WriteString(w, gnethello.Body)
	})}
	server.ConnState = func(_ net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			open.Add(1)
		case http.StateClosed:
			open.Add(-1)
		default:
		}
	}
	return daemon.OnListener(server.Serve, server.Shutdown, daemon.LameDuck{Leaving: &leaving, Open: func() int { return int(open.Load()) }})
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
	return daemon.FastHTTP(server)
}

func newGnet() daemon.Server {
	handler := new(gnethello.Handler)
	server := &gnetrun.Server{Handler: handler, Options: []gnet.Option{gnet.WithMulticore(true)}}
	duck := daemon.LameDuck{Leaving: &handler.Leaving, Open: server.CountConnections}
	return daemon.Server{Stop: server.Stop, LameDuck: duck, Run: func(address string, ready func(string)) error {
		handler.Ready = func() { ready(address) }
		return server.Run("tcp://" + address)
	}}
}
