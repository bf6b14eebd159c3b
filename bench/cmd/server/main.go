//go:build linux

// Server is the example hello with what only benchmarks need: the ring link,
// gnet's edge-triggered mode, busy handlers, JSON, a proxy, a bulk stream, and an echo on a
// kernel socket. Bench starts it.
package main

import (
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"

	"github.com/panjf2000/gnet/v2"
	"github.com/valyala/fasthttp"

	"github.com/duet/duet/bench/internal/shmlink"
	"github.com/duet/duet/bench/internal/stream"
	"github.com/duet/duet/bench/internal/work"
	"github.com/duet/duet/examples/hello/gnethello"
	"github.com/duet/duet/libos"
	"github.com/duet/duet/libos/gnetrun"
)

var (
	address       = flag.String("listen", ":80", "the `address` to serve on")
	kind          = flag.String("server", "http", "the `kind` of server: http, json, proxy, fasthttp, gnet or stream")
	onRing        = flag.Bool("ring", false, "use the inherited ring in place of DUET_LINK")
	edgeTriggered = flag.Bool("edge-triggered", false, "run gnet edge-triggered")
	steps         = flag.Int("work", 0, "`steps` of work for each request to the http server")
	echoAddress   = flag.String("echo", "", "an `address` to echo on, through the kernel")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal("server: ", err)
	}
}

func run() error {
	stack, err := openStack()
	if err != nil {
		return err
	}
	if *echoAddress != "" {
		if err := startEcho(*echoAddress); err != nil {
			return err
		}
	}
	if *kind == "gnet" {
		options := []gnet.Option{gnet.WithMulticore(true), gnet.WithEdgeTriggeredIO(*edgeTriggered)}
		return (&gnetrun.Server{Handler: new(gnethello.Handler), Options: options, Stack: stack}).Run("tcp://" + *address)
	}
	ln, err := stack.Listen("tcp", *address)
	if err != nil {
		return err
	}
	switch *kind {
	case "http":
		return http.Serve(ln, http.HandlerFunc(answer))
	case "json":
		return serveJSON(ln)
	case "proxy":
		return serveProxy(ln, stack)
	case "fasthttp":
		return (&fasthttp.Server{Handler: answerFast, NoDefaultServerHeader: true}).Serve(ln)
	case "stream":
		return stream.Serve(ln)
	}
	return fmt.Errorf("--server %q is unknown; use http, json, proxy, fasthttp, gnet or stream", *kind)
}

func openStack() (*libos.Stack, error) {
	if *onRing {
		return shmlink.Open(shmlink.Server)
	}
	return libos.Default()
}

func answer(w http.ResponseWriter, _ *http.Request) {
	work.Do(*steps)
	w.Header().Set("Content-Type", gnethello.ContentType)
	_, _ = io.WriteString(w, gnethello.Body)
}

func answerFast(ctx *fasthttp.RequestCtx) {
	ctx.SetContentType(gnethello.ContentType)
	ctx.SetBodyString(gnethello.Body)
}
