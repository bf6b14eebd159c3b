package gnetrun

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/panjf2000/gnet/v2"
)

// A kernelService runs a Server on gnet's own engine, for DUET_LINK=kernel.
//
// gnet builds its loops after OnBoot, with no lock, so other goroutines must not call the engine until then.
// The first tick is the only sign that the loops exist.
type kernelService struct {
	gnet.EventHandler
	server  *Server
	ctx     context.Context
	engine  gnet.Engine
	ticker  bool // the handler wants ticks itself
	started chan struct{}
	start   func()
}

func (s *Server) runOnKernel(ctx context.Context, protoAddrs []string) error {
	k := &kernelService{EventHandler: s.Handler, server: s, ctx: ctx, ticker: s.options().Ticker, started: make(chan struct{})}
	k.start = sync.OnceFunc(func() { close(k.started) })
	defer k.start()
	return gnet.Rotate(k, protoAddrs, append(slices.Clip(s.Options), gnet.WithTicker(true))...)
}

func (k *kernelService) OnBoot(e gnet.Engine) gnet.Action {
	k.engine = e
	// The context has ended by then, so Stop only gives the signal; Run does the waiting.
	context.AfterFunc(k.ctx, func() { _ = e.Stop(k.ctx) })
	defer k.server.booted(k) // not sooner, or a call from OnBoot would wait for itself
	return k.EventHandler.OnBoot(e)
}

func (k *kernelService) OnTick() (time.Duration, gnet.Action) {
	if k.start(); k.ticker {
		return k.EventHandler.OnTick()
	}
	return math.MaxInt64, gnet.None
}

func (k *kernelService) CountConnections() int {
	<-k.started
	return k.engine.CountConnections()
}

func (k *kernelService) Register(ctx context.Context) (<-chan gnet.RegisteredResult, error) {
	<-k.started
	return k.engine.Register(ctx)
}
