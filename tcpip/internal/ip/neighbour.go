//go:build ignore

package ip

import (
	"net/netip"
	"syscall"
	"time"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

const (
	// trustFor is how long a hardware address is used without asking again.
	// It is short because a link that filters by address does not show us a
	// router's announcement of a new one.
	trustFor      = 5 * time.Second
	probeInterval = time.Second
	maxProbes     = 3
	// While adopted connections wait, probes start this far apart, and go on for about as long.
	quickProbeInterval = 10 * time.Millisecond
	maxQuickProbes     = 11

	// Frames wait for an answer within these bounds, so that a dead neighbour
	// cannot crowd out the others.
	maxParkedFrames = 256     // each
	maxParkedBytes  = 8 << 20 // in all
)

// A neighbour is a host or router on the link, of either family. Its entry ages
// as in RFC 1122 section 2.3.2.1 and RFC 4861 section 7.3: one that is in use
// is polled, and forgotten if it is silent.
type neighbour struct {
	stack    *Stack
	mac      nic.MAC
	resolved bool
	evicted  bool
	probes   int
	frames   uint64 // sent while it was resolved

	confirmed Instant // by TCP
	learnt    Instant
	usedAt    Instant

	addr       netip.Addr
	probeAt    Instant
	probeTimer timer
	parked     []wire.Ethernet
	waiters    []*Conn // adopted connections, which are too many to park
}

// SetNeighbour tells the stack a neighbour's hardware address. The zero address makes it forget.
func (s *Stack) SetNeighbour(addr netip.Addr, mac nic.MAC) {
	if n := s.neighbours.byAddr[addr]; mac != (nic.MAC{}) {
		s.neighbour(addr).learn(mac)
	} else if n != nil {
		n.resolved = false
	}
}

// Resolving reports whether frames are waiting for a neighbour's hardware address.
func (s *Stack) Resolving() bool { return s.neighbours.parkedBytes > 0 }

func (n *neighbour) silence() time.Duration { return n.stack.now.since(max(n.confirmed, n.learnt)) }

// use is called before each frame to the neighbour.
func (n *neighbour) use() {
	if n.resolved {
		n.frames, n.usedAt = n.frames+1, n.stack.now
	}
	if n.probes == 0 && (!n.resolved || n.silence() > trustFor) {
		n.probe(n.resolved)
	}
}

// doubt is TCP's advice that frames are not getting through.
func (n *neighbour) doubt() {
	if n.probes == 0 && n.silence() > probeInterval/2 {
		n.probe(false)
	}
}

func (n *neighbour) probe(directly bool) {
	s := n.stack
	interval := probeInterval
	if len(n.waiters) > 0 {
		interval = quickProbeInterval << max(n.probes-maxProbes, 0)
	}
	n.probes, n.probeAt = n.probes+1, s.now.add(interval)
	s.timers.fireBy(&n.probeTimer, n.probeAt)
	switch {
	case s.config.Role.UsesKernelAddrs():
		if s.config.Observer != nil {
			s.config.Observer.Solicit(n.addr)
		}
	case n.addr.Is4():
		s.askByARP(n, directly)
	default:
		s.askByND(n, directly)
	}
}

func (n *neighbour) expire() {
	s := n.stack
	if n.probes < maxProbes || len(n.waiters) > 0 && n.probes < maxQuickProbes {
		n.probe(false)
		return
	}
	// It is for the kernel to say that a neighbour of its own has gone.
	n.resolved, n.learnt = n.resolved && s.config.Role.UsesKernelAddrs(), s.now
	for _, frame := range n.settle() {
		s.drop(DropUnresolved)
		if sent, ok := quoteIn(frame.Payload()); ok {
			s.reportTrouble(sent, trouble{err: syscall.EHOSTUNREACH}, &arrival{passed: true})
		}
	}
	if s.net.routes.routers[n.addr] {
		s.onSilentRouter(n.addr)
	}
}

func (n *neighbour) learn(mac nic.MAC) {
	s := n.stack
	n.mac, n.resolved, n.learnt = mac, true, s.now
	for _, frame := range n.settle() {
		frame.Put(mac, s.link.MAC, frame.Type())
		if len(frame) > nic.HeaderLen+s.link.MTU || copy(s.stageFrame(len(frame), nic.Offload{}), frame) == 0 {
			s.drop(DropLinkFull)
		}
	}
}

// settle stops probing, and takes the frames that were waiting.
func (n *neighbour) settle() []wire.Ethernet {
	n.stack.timers.stop(&n.probeTimer)
	parked := n.parked
	for _, c := range n.waiters {
		c.markDue()
	}
	n.probes, n.parked, n.waiters = 0, nil, nil
	for _, frame := range parked {
		n.stack.neighbours.parkedBytes -= len(frame)
	}
	return parked
}

// await has a connection transmit once the neighbour is resolved or given up on.
func (n *neighbour) await(c *Conn) {
	n.waiters = append(n.waiters, c)
	if len(n.waiters) == 1 {
		n.probes = 0
		n.probe(false)
	}
}

// waitersAddr returns the address to ask from, if connections wait. The question then also tells the neighbour where that now is.
func (n *neighbour) waitersAddr() netip.Addr {
	if len(n.waiters) > 0 && n.waiters[0].path.local.Is4() == n.addr.Is4() {
		return n.waiters[0].path.local
	}
	return netip.Addr{}
}

// park returns room for a frame that waits for the neighbour's address.
func (n *neighbour) park(size int) wire.Ethernet {
	table := &n.stack.neighbours
	if n == n.stack.nowhere {
		return n.stack.loseFrame(size, DropNoRoute)
	}
	// Every neighbour may hold one frame, however many the dead ones hold.
	if len(n.parked) == maxParkedFrames || len(n.parked) > 0 && table.parkedBytes+size > maxParkedBytes {
		return n.stack.loseFrame(size, DropUnresolved)
	}
	table.parkedBytes += size
	frame := make([]byte, size)
	n.parked = append(n.parked, frame)
	return frame
}
