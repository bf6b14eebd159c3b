package main

import (
	"io"
	"log/slog"
	"net"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/duet/duet/examples/nginxlike/static"
)

// serve translates between fasthttp and the site.
func serve(site *static.Site, ctx *fasthttp.RequestCtx) {
	header := &ctx.Request.Header
	if hasTwoFramings(header.RawHeaders()) {
		ctx.SetConnectionClose()
		send(ctx, static.StatusPage(fasthttp.StatusBadRequest))
		return
	}
	response := site.Respond(ctx.Time(), static.Request{
		Method: header.Method(), Path: ctx.Path(), Query: ctx.URI().QueryString(),
		IfNoneMatch: header.Peek(fasthttp.HeaderIfNoneMatch), IfModifiedSince: header.Peek(fasthttp.HeaderIfModifiedSince),
	})
	if response.Err != nil {
		slog.Error("cannot read a file", "error", response.Err)
	}
	send(ctx, response)
}

func send(ctx *fasthttp.RequestCtx, r static.Response) {
	header := &ctx.Response.Header
	header.SetStatusCode(r.Status)
	for _, field := range r.Fields {
		header.Set(field.Name, field.Value)
	}
	if r.Stream != nil {
		ctx.SetBodyStream(pacedStream{r.Stream, ctx.Conn()}, int(r.Length))
		return
	}
	ctx.Response.SetBodyRaw(r.Body)
	header.SetContentLength(int(r.Length))
}

// A pacedStream renews the write deadline for each piece, so that a download
// may take any time as long as it moves.
type pacedStream struct {
	io.ReadCloser
	conn net.Conn
}

func (s pacedStream) Read(p []byte) (int, error) {
	if err := s.conn.SetWriteDeadline(time.Now().Add(sendTimeout)); err != nil {
		return 0, err
	}
	return s.ReadCloser.Read(p)
}
