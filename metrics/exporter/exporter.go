// Package exporter is the --metrics flag of Duet's commands.
package exporter

import (
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"

	"github.com/duet/duet/libos"
	"github.com/duet/duet/metrics"
)

// Usage is the flag's help.
const Usage = "serve Prometheus metrics at /metrics on this `address` of the kernel's stack, such as 127.0.0.1:9100"

const (
	maxScrapers  = 64
	requestLimit = 10 * time.Second
	maxHeader    = 16 << 10
)

// Serve answers scrapes until stop is called, with the Go runtime's and the
// process's figures too. It listens in the kernel, which netd has to, and
// which goes on working when the link does not. An empty address serves nothing.
func Serve(address string, collector prometheus.Collector) (stop func(), err error) {
	return serve(address, func() (prometheus.Collector, error) { return collector, nil })
}

// ServeDefault is Serve for the default stack, which it opens.
func ServeDefault(address string) (stop func(), err error) {
	return serve(address, func() (prometheus.Collector, error) {
		st, err := libos.Default()
		return metrics.NewCollector(st), err
	})
}

// serve finds a bad address before open has a link opened.
func serve(address string, open func() (prometheus.Collector, error)) (stop func(), err error) {
	if address = strings.TrimSpace(address); address == "" {
		return func() {}, nil
	}
	ln, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--metrics %q: %w; give a free port of the host's, as :PORT or HOST:PORT", address, err)
	}
	collector, err := open()
	if err != nil {
		_ = ln.Close()
		return nil, err
	}
	registry, mux := prometheus.NewRegistry(), http.NewServeMux()
	registry.MustRegister(collector, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	server := &http.Server{Handler: mux, ReadTimeout: requestLimit, WriteTimeout: requestLimit, MaxHeaderBytes: maxHeader}
	go func() { _ = server.Serve(netutil.LimitListener(ln, maxScrapers)) }() // ends with stop
	slog.Info("serving metrics", "url", "http://"+ln.Addr().String()+"/metrics")
	return func() { _ = server.Close() }, nil
}
