package relay

import (
	"cmp"
	"maps"
	"slices"

	"github.com/duet/duet/internal/operations/capture"
	"github.com/duet/duet/internal/operations/inspect"
	"github.com/duet/duet/libos/internal/engine"
)

// Stats returns the figures of the hops, as the program's side sees them. A hop drops and resends nothing.
func (k *Link) Stats() inspect.Stats {
	total := inspect.Stats{BufferBytes: int(k.waiting.used.Load())}
	k.eachPair(func(pair *stackPair) {
		if pair.endpoints == nil {
			return
		}
		program, kernel := pair.endpoints[programSide].stack.Stats(), pair.endpoints[kernelSide].stack.Stats()
		total.Connections += len(pair.conns)
		total.BufferBytes += program.BufferBytes + kernel.BufferBytes
		total.SentFrames += program.SentFrames
		total.SentBytes += program.SentBytes
		total.ReceivedFrames += kernel.SentFrames
		total.ReceivedBytes += kernel.SentBytes
	})
	return total
}

// Listeners describes the listeners.
func (k *Link) Listeners() (list []inspect.Socket) {
	k.mu.Lock()
	listeners := slices.Collect(maps.Keys(k.listeners))
	k.mu.Unlock()
	for _, ln := range listeners {
		s := stateOf(ln.kernel)
		list = append(list, inspect.Socket{
			Proto: "tcp", State: "LISTEN", Local: engine.EndpointOf(ln.Addr()), ReceiveQueue: s.receiveQueue, SendQueue: s.sendQueue,
		})
	}
	return list
}

// Conns yields the connections in lists, each valid until the next. Addresses, states
// and queues are the kernel's, and the figures of TCP are the hop's.
func (k *Link) Conns(yield func([]inspect.Socket) bool) {
	list, infos := make([]inspect.Socket, engine.DescribeBatch), make([]inspect.TCPInfo, engine.DescribeBatch)
	for conns := range slices.Chunk(k.conns(), engine.DescribeBatch) {
		for i, c := range conns {
			list[i] = c.describe(&infos[i])
		}
		if !yield(list[:len(conns)]) {
			return
		}
	}
}

func (c *Conn) describe(space *inspect.TCPInfo) inspect.Socket {
	c.pair.mu.Lock()
	s := engine.DescribeConn(c.hop[programSide], space)
	c.pair.mu.Unlock()
	kernel := stateOf(c.raw)
	s.Local, s.Remote = engine.EndpointOf(c.LocalAddr()), engine.EndpointOf(c.RemoteAddr())
	s.State, s.ReceiveQueue, s.SendQueue = cmp.Or(kernel.state, s.State), kernel.receiveQueue, kernel.sendQueue
	return s
}

// Tap gives r every frame of the hops, until stop is called.
func (k *Link) Tap(r *capture.Recorder) (stop func()) {
	k.eachPair(func(pair *stackPair) { pair.recorders = append(pair.recorders, r) })
	return func() {
		k.eachPair(func(pair *stackPair) {
			pair.recorders = slices.DeleteFunc(pair.recorders, func(other *capture.Recorder) bool { return other == r })
		})
	}
}
