package libos

import (
	"cmp"
	"context"
	"net"
	"slices"
	"sync"

	"github.com/duet/duet/internal/operations/inspect"
	"github.com/duet/duet/libos/internal/engine"
	"github.com/duet/duet/libos/internal/relay"
	"github.com/duet/duet/libos/internal/schedule"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/ring"
)

// A localBackend is a kernelBackend whose TCP connections also pass through the relay.
type localBackend struct {
	*kernelBackend
	relay *relay.Link
	// engine only runs gnet handlers. It has no address, and its link leads nowhere.
	engine      *engine.Engine
	speedNotice sync.Once
}

func openLocal(s *settings, kernel *kernelBackend) (backend, error) {
	unplugged, _ := ring.Pair(nic.MaxMTU, 1)
	e, err := engine.Start(engine.Config{Name: localLink, Logger: s.logger, Open: openOnce(unplugged), Loops: s.queues, Polling: schedule.Sleepy})
	if err != nil {
		return nil, err
	}
	return &localBackend{kernelBackend: kernel, relay: relay.New(s.budget(), kernel.streams), engine: e}, nil
}

func (b *localBackend) logSpeedNotice() {
	b.speedNotice.Do(func() {
		b.log().Info(b.names.Replace("duet: the local link relays through kernel sockets and is for development; for speed set DUET_LINK to xdp:, tap: or dpdk:"))
	})
}

func (b *localBackend) listen(network, address string) (net.Listener, error) {
	if !isTCP(network) {
		return b.kernelBackend.listen(network, address)
	}
	kernel, err := listenOnKernel(network, address)
	if err != nil {
		return nil, err
	}
	b.logSpeedNotice()
	ln, err := b.relay.Listen(kernel.(*net.TCPListener), network)
	if err != nil {
		return nil, listenError(network, nil, err)
	}
	return ln, nil
}

func (b *localBackend) dial(ctx context.Context, network, address string) (net.Conn, error) {
	kernel, err := b.dialKernel(ctx, network, address)
	if err != nil || !isTCP(network) {
		return kernel, err
	}
	b.logSpeedNotice()
	c, err := b.relay.Dialled(kernel.(*net.TCPConn), network)
	if err != nil {
		return nil, dialError(network, err)
	}
	return c, nil
}

func (b *localBackend) mode() Mode                    { return Local }
func (b *localBackend) loops() *engine.Engine         { return b.engine }
func (b *localBackend) inspector() (inspector, error) { return localInspector{b.relay, b.engine}, nil }

// shutdown leaves the connections of gnet handlers to the engine, since handlers may have more to write.
func (b *localBackend) shutdown(ctx context.Context) error {
	b.sockets.closeAll()
	err := b.relay.Shutdown(ctx)
	return cmp.Or(b.engine.Shutdown(ctx), err)
}

// A localInspector adds the UDP sockets of gnet handlers to what the relay knows.
type localInspector struct {
	*relay.Link
	engine *engine.Engine
}

func (l localInspector) Stats() inspect.Stats {
	stats := l.Link.Stats()
	stats.Drops = l.engine.Stats().Drops
	return stats
}

func (l localInspector) Bound() []inspect.Socket {
	return slices.SortedFunc(slices.Values(append(l.Listeners(), l.engine.Bound()...)), engine.CompareBound)
}

func (l localInspector) Sockets(yield func([]inspect.Socket) bool) {
	for list := range slices.Chunk(l.Bound(), engine.DescribeBatch) {
		if !yield(list) {
			return
		}
	}
	l.Conns(yield)
}
