package relay

import (
	"context"
	"maps"
	"net"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/duet/duet/libos/internal/nonblock"
)

const (
	// There are more lanes than processors, so that a goroutine which is
	// preempted with a lane's lock holds up only a few of the connections.
	lanesPerProcessor = 4
	maxLanes          = 128
)

// A Link relays the connections of one stack.
type Link struct {
	lanes    []*lane
	nextLane atomic.Uint32
	waiting  allowance // for the chunks of writers that wait for the kernel

	mu        sync.Mutex
	listeners map[*Listener]struct{} // nil once it is shut down
}

// New returns a link whose buffers stay within budget bytes, beside one chunk for each running Write.
func New(budget int) *Link {
	count := max(min(lanesPerProcessor*runtime.GOMAXPROCS(0), maxLanes, budget/2/laneBytes), 1)
	k := &Link{listeners: map[*Listener]struct{}{}}
	k.waiting.limit = int64(budget - count*laneBytes)
	for index := range count {
		k.lanes = append(k.lanes, &lane{index: index})
	}
	return k
}

// Dialled takes over a connection that the program has dialled on network. On failure it resets it.
func (k *Link) Dialled(kernel *net.TCPConn, network string) (*Conn, error) {
	return k.newConn(kernel, network, programSide)
}

func (k *Link) newConn(kernel *net.TCPConn, network string, opener side) (*Conn, error) {
	c := &Conn{link: k, kernel: kernel, socket: nonblock.NewSocket(kernel, network)}
	c.lane = k.lanes[k.nextLane.Add(1)%uint32(len(k.lanes))]
	if err := c.lane.add(c, opener); err != nil {
		_ = kernel.SetLinger(0)
		_ = kernel.Close()
		return nil, err
	}
	return c, nil
}

// eachLane calls f under each lane's lock.
func (k *Link) eachLane(f func(*lane)) {
	for _, l := range k.lanes {
		l.mu.Lock()
		f(l)
		l.mu.Unlock()
	}
}

func (k *Link) conns() (all []*Conn) {
	k.eachLane(func(l *lane) { all = slices.AppendSeq(all, maps.Keys(l.conns)) })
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
	k.eachLane(func(l *lane) { l.closed = true })
	var undelivered deliveries
	for _, c := range k.conns() {
		if !c.handedOver.Load() {
			undelivered.closeAndFollow(c)
		}
	}
	return undelivered.await(ctx)
}
