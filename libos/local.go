package libos

import (
	"cmp"
	"context"
	"slices"

	"github.com/duet/duet/internal/operations/inspect"
	"github.com/duet/duet/libos/internal/engine"
	"github.com/duet/duet/libos/internal/relay"
	"github.com/duet/duet/libos/internal/schedule"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/ring"
)

func (st *Stack) sayLocalIsSlow() {
	st.saidLocalIsSlow.Do(func() {
		st.log().Info(st.names.Replace("duet: the local link relays through kernel sockets and is for development; for speed set DUET_LINK to xdp:, tap: or dpdk:"))
	})
}

// startLocal starts the relay, which carries the connections, and an engine
// whose loops only run gnet handlers. That has no address, and its link leads nowhere.
func (st *Stack) startLocal(s *settings) (err error) {
	unplugged, _ := ring.Pair(nic.MaxMTU, 1)
	st.relay = relay.New(s.budget)
	st.engine, err = engine.Start(engine.Config{Name: localLink, Open: once(unplugged), Loops: s.queues, Polling: schedule.Sleepy, Logger: s.logger})
	return err
}

// shutDownLocal leaves the connections of gnet handlers to the engine, since handlers may have more to write.
func (st *Stack) shutDownLocal(ctx context.Context) error {
	err := st.relay.Shutdown(ctx)
	return cmp.Or(st.engine.Shutdown(ctx), err)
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
	for list := range slices.Chunk(l.Bound(), engine.CensusStep) {
		if !yield(list) {
			return
		}
	}
	l.Conns(yield)
}
