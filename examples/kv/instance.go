package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/panjf2000/gnet/v2"
	"golang.org/x/sync/errgroup"

	"github.com/duet/duet/examples/kv/internal/protocol"
	"github.com/duet/duet/examples/kv/internal/server"
	"github.com/duet/duet/examples/kv/internal/store"
	"github.com/duet/duet/libos/gnetrun"
)

// readBuffer lets a deep pipeline arrive as one batch.
const readBuffer = 256 << 10

// An instance is the store, its disk and its ports, from start to stop.
type instance struct {
	settings
	stopping context.Context
	cancel   context.CancelFunc
	done     chan struct{}
	err      error
}

func newInstance(s settings) *instance {
	kv := &instance{settings: s, done: make(chan struct{})}
	kv.stopping, kv.cancel = context.WithCancel(context.Background())
	return kv
}

func (kv *instance) run(_ string, ready func(address string)) error {
	kv.err = kv.serve(ready)
	close(kv.done)
	return kv.err
}

func (kv *instance) stop(ctx context.Context) error {
	kv.cancel()
	select {
	case <-kv.done:
		return kv.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (kv *instance) serve(ready func(address string)) (err error) {
	service := &protocol.Service{Store: store.New(kv.maxMemory), Password: kv.password, Sync: kv.sync, Started: time.Now()}
	shared := &server.Server{Service: service, Limits: kv.limits}
	if kv.disk != "" {
		d, failure := openDisk(kv.settings, service.Store)
		if failure != nil {
			return fmt.Errorf("--disk %s: %w", kv.disk, failure)
		}
		defer func() { err = errors.Join(err, d.close()) }()
		shared.Log, service.Refusal = d.log, d.log.Refusal
	}

	group, ctx := errgroup.WithContext(kv.stopping)
	group.Go(func() error {
		service.Store.Maintain(ctx)
		return nil
	})
	var addresses []string
	var listeners []*gnetrun.Server
	for _, p := range kv.ports {
		if ctx.Err() != nil {
			break
		}
		open := make(chan struct{})
		listener := &gnetrun.Server{
			Handler: &server.Handler{Server: shared, NewSession: p.newSession, Ready: func() { close(open) }},
			Options: []gnet.Option{gnet.WithNumEventLoop(runtime.GOMAXPROCS(0)), gnet.WithReadBufferCap(readBuffer), gnet.WithReuseAddr(true), gnet.WithLogger(gnetLogger{})},
		}
		addresses, listeners = append(addresses, p.address), append(listeners, listener)
		group.Go(func() error {
			defer kv.cancel()
			return p.withCure(listener.Run(p.urls()...))
		})
		select {
		case <-open:
		case <-ctx.Done():
		}
	}
	if ctx.Err() == nil {
		kv.explainReach()
		ready(strings.Join(addresses, ","))
	}
	<-ctx.Done()
	shared.Leave()
	for _, listener := range listeners {
		_ = listener.Stop(context.Background()) // fails only when the context ends
	}
	return group.Wait()
}

// explainReach logs who can connect, where that may come as a surprise.
func (kv *instance) explainReach() {
	if kv.ports[0].isDefault {
		slog.Info("serving only this machine; give --resp :6379 or --memcache :11211, and --password-file, to serve the network")
	}
	for _, p := range kv.ports {
		host, _, _ := net.SplitHostPort(p.address)
		if !kv.password.Required() && host != "localhost" && !net.ParseIP(host).IsLoopback() {
			slog.Warn("anyone who reaches this port can read and change the data; give --password-file", p.flag, p.address)
		}
	}
}

// urls returns the port's addresses in gnet's form. A default port is also on ::1 if
// the machine has that address, since many clients resolve localhost to it.
func (p port) urls() []string {
	urls := []string{"tcp://" + p.address}
	if p.isDefault && hasIPv6Loopback() {
		_, number, _ := net.SplitHostPort(p.address)
		urls = append(urls, "tcp://[::1]:"+number)
	}
	return urls
}

func hasIPv6Loopback() bool {
	probe, err := net.ListenPacket("udp6", "[::1]:0")
	return err == nil && probe.Close() == nil
}

func (p port) withCure(err error) error {
	switch {
	case err == nil || strings.Contains(err.Error(), "; "): // the error already says what to do
		return err
	case errors.Is(err, syscall.EADDRINUSE):
		return fmt.Errorf("%w; stop the program that has the port, or give --%s another", err, p.flag)
	case errors.Is(err, syscall.EACCES):
		return fmt.Errorf("%w; give --%s a port from 1024 up, or grant CAP_NET_BIND_SERVICE", err, p.flag)
	}
	return fmt.Errorf("--%s %s: %w", p.flag, p.address, err)
}
