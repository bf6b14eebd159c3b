package relay

import (
	"context"
	"maps"
	"net"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/duet/duet/libos/internal/loopback"
	"github.com/duet/duet/libos/internal/nonblock"
	"github.com/duet/duet/libos/internal/shm"
)

const (
	// There are more stack pairs than processors, so that a goroutine which is
	// preempted with a stack pair's lock holds up only a few of the connections.
	pairsPerProcessor = 4
	maxPairs          = 128
)

// A Link relays the connections of one stack.
type Link struct {
	pairs    []*stackPair
	streams  *shm.Group
	nextPair atomic.Uint32
	waiting  chunkBudget // for the chunks of writers that wait for the kernel

	mu        sync.Mutex
	listeners map[*Listener]struct{} // nil once it is shut down
}

// New returns a link whose buffers stay within budget bytes, beside one chunk for each running Write.
// Its connections join streams when they get shared memory.
func New(budget int, streams *shm.Group) *Link {
	count := max(min(pairsPerProcessor*runtime.GOMAXPROCS(0), maxPairs, budget/2/pairBytes), 1)
	k := &Link{streams: streams, listeners: map[*Listener]struct{}{}}
	k.waiting.limit = int64(budget - count*pairBytes)
	for index := range count {
		k.pairs = append(k.pairs, &stackPair{index: index})
	}
	return k
}

// Dialled takes over a connection that the program has dialled on network. On failure it resets it.
func (k *Link) Dialled(kernel *net.TCPConn, network string) (*Conn, error) {
	return k.newConn(kernel, network, programSide)
}

func (k *Link) newConn(kernel *net.TCPConn, network string, opener side) (*Conn, error) {
	c := &Conn{link: k, raw: kernel}
	if loopback.IsLocal(kernel) {
		local := loopback.NewConn(kernel, network, k.streams)
		c.kernel, c.socket, c.shared = local, local.Socket(), local.Shared
	} else {
		c.kernel, c.socket = kernel, nonblock.NewSocket(kernel, network)
	}
	c.pair = k.pairs[k.nextPair.Add(1)%uint32(len(k.pairs))]
	if err := c.pair.add(c, opener); err != nil {
		_ = kernel.SetLinger(0)
		_ = kernel.Close()
		return nil, err
	}
	return c, nil
}

// eachPair calls f under each stack pair's lock.
func (k *Link) eachPair(f func(*stackPair)) {
	for _, pair := range k.pairs {
		pair.mu.Lock()
		f(pair)
		pair.mu.Unlock()
	}
}

func (k *Link) conns() (all []*Conn) {
	k.eachPair(func(pair *stackPair) { all = slices.AppendSeq(all, maps.Keys(pair.conns)) })
	return all
}

// Shutdown closes the listeners, and the connections that were not handed over
// by [Conn.Stream]. It waits until their peers have acknowledged what was
// written. If ctx ends first, it resets those that remain and returns ctx's error.
func (k *Link) Shutdown(ctx context.Context) error {
	k.mu.Lock()
	listeners := k.listeners
	k.listeners = nil
	k.mu.Unlock()
	for ln := range listeners {
		_ = ln.Close()
	}
	k.eachPair(func(pair *stackPair) { pair.closed = true })
	var undelivered deliveries
	for _, c := range k.conns() {
		if !c.handedOver.Load() {
			undelivered.closeAndFollow(c)
		}
	}
	return undelivered.await(ctx)
}
