package main

import (
	"errors"
	"net"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/duet/duet/examples/nginxlike/static"
)

const (
	maxConnections = 65536    // more are answered with 503
	maxHeadBytes   = 8 << 10  // request line and fields; more is 431
	maxBodyBytes   = 64 << 10 // bodies are read only to be dropped; more is 413
	// A body that does not fit goes from the cache to the stack without a copy
	// in between. The stack joins it to its header, since it sends in batches.
	writeBufferBytes = 1 << 10

	requestTimeout = 30 * time.Second // to send a whole request
	sendTimeout    = 60 * time.Second // to take a cached file, or each piece of a streamed one
	idleTimeout    = 75 * time.Second // between requests
)

var cacheLimits = static.Limits{FileBytes: 1 << 20, TotalBytes: 64 << 20, Recheck: time.Second}

func newServer(site *static.Site) *fasthttp.Server {
	return &fasthttp.Server{
		Name:         "nginxlike",
		Handler:      func(ctx *fasthttp.RequestCtx) { serve(site, ctx) },
		ErrorHandler: func(ctx *fasthttp.RequestCtx, err error) { send(ctx, static.StatusPage(statusOf(err))) },

		Concurrency:        maxConnections,
		ReadBufferSize:     maxHeadBytes,
		MaxRequestBodySize: maxBodyBytes,
		WriteBufferSize:    writeBufferBytes,
		ReadTimeout:        requestTimeout,
		WriteTimeout:       sendTimeout,
		IdleTimeout:        idleTimeout,

		CloseOnShutdown:              true,
		DisablePreParseMultipartForm: true,
		SecureErrorLogMessage:        true, // keeps requests out of the log
	}
}

// statusOf classifies a request that could not be read.
func statusOf(err error) int {
	if _, ok := errors.AsType[*fasthttp.ErrSmallBuffer](err); ok {
		return fasthttp.StatusRequestHeaderFieldsTooLarge
	}
	if netErr, ok := errors.AsType[net.Error](err); ok && netErr.Timeout() {
		return fasthttp.StatusRequestTimeout
	}
	if errors.Is(err, fasthttp.ErrBodyTooLarge) {
		return fasthttp.StatusRequestEntityTooLarge
	}
	return fasthttp.StatusBadRequest
}
