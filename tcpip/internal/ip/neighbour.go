package ip

import (
	"net/netip"
	"syscall"
	"time"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/clock"
	"github.com/duet/duet/tcpip/internal/drop"
	"github.com/duet/duet/tcpip/internal/sibling"
)

const (
	// TrustFor is how long a hardware address is used without asking again.
	// It is short because a link that filters by address does not show us a
	// router's announcement of a new one.
	TrustFor = 5 * time.Second
	// A neighbour is asked MaxProbes times, ProbeInterval apart.
	ProbeInterval = time.Second
	MaxProbes     = 3
	// While adopted connections wait, probes start this far apart, and go on for about as long in all.
	quickProbeInterval = 10 * time.Millisecond
	maxQuickProbes     = 11

	// Frames wait for an answer within these bounds, so that a dead neighbour cannot crowd out the others.
	MaxQueuedFrames = 256     // for each neighbour
	MaxQueuedBytes  = 8 << 20 // in all
)

// A neighbour is a host or router on the link, of either family. Its entry ages
// as in RFC 1122 section 2.3.2.1 and RFC 4861 section 7.3: one that is in use
// is polled, and forgotten if it is silent.
type neighbour struct {
	layer    *Layer
	mac      nic.MAC
	resolved bool
	evicted  bool   // paths that still point here must look for their neighbour again
	probes   int    // since it last answered
	frames   uint64 // sent while it was resolved

	confirmedAt clock.Instant // by TCP
	learntAt    clock.Instant
	usedAt      clock.Instant

	addr       netip.Addr
	probeAt    clock.Instant
	probeTimer clock.Timer
	queued     []wire.Ethernet // until it is resolved
	waiters    []Waiter
}

func (n *neighbour) silence() time.Duration {
	return n.layer.clock.Now().Since(max(n.confirmedAt, n.learntAt))
}

// use is called before each frame to the neighbour.
func (n *neighbour) use() {
	if n.resolved {
		n.frames, n.usedAt = n.frames+1, n.layer.clock.Now()
	}
	if n.probes == 0 && (!n.resolved || n.silence() > TrustFor) {
		n.probe(n.resolved)
	}
}

// doubt asks the whole link for a neighbour that may have moved.
func (n *neighbour) doubt() {
	if n.probes == 0 && n.silence() > ProbeInterval/2 {
		n.probe(false)
	}
}

// probe asks for the hardware address, either directly at the one that is known or of the whole link.
func (n *neighbour) probe(directly bool) {
	l, interval := n.layer, ProbeInterval
	if len(n.waiters) > 0 {
		interval = quickProbeInterval << max(n.probes-MaxProbes, 0)
	}
	n.probes, n.probeAt = n.probes+1, l.clock.Now().Add(interval)
	l.clock.FireBy(&n.probeTimer, n.probeAt)
	switch {
	case l.role.UsesKernelAddrs():
		if l.observer != nil {
			l.observer.Solicit(n.addr)
		}
	case n.addr.Is4():
		l.Neighbours.askByARP(n, directly)
	default:
		l.Neighbours.askByND(n, directly)
	}
}

// Expire implements [clock.Owner]. It asks again, or gives up.
func (n *neighbour) Expire() {
	l := n.layer
	if n.probes < MaxProbes || len(n.waiters) > 0 && n.probes < maxQuickProbes {
		n.probe(false)
		return
	}
	// On the kernel's addresses, only the kernel can say that a neighbour has gone.
	n.resolved, n.learntAt = n.resolved && l.role.UsesKernelAddrs(), l.clock.Now()
	for _, frame := range n.endProbing() {
		l.drops.Add(drop.Unresolved)
		if sent, ok := quoteIn(frame.Payload()); ok {
			l.onError(sent, Error{Errno: syscall.EHOSTUNREACH}, sibling.Arrival{Passed: true}) // there is no frame to pass on
		}
	}
	if l.routes.routers[n.addr] {
		l.adverts.onSilentRouter(n.addr)
	}
}

func (n *neighbour) learn(mac nic.MAC) {
	l := n.layer
	n.mac, n.resolved, n.learntAt = mac, true, l.clock.Now()
	for _, frame := range n.endProbing() {
		if frame.Put(mac, l.Link.info.MAC, frame.Type()); len(frame) > nic.HeaderLen+l.Link.info.MTU {
			l.drops.Add(drop.LinkFull)
		} else {
			l.Link.send(frame)
		}
	}
}

// endProbing resumes the waiters, and returns the frames that were queued.
func (n *neighbour) endProbing() []wire.Ethernet {
	n.layer.clock.Stop(&n.probeTimer)
	queued := n.queued
	for _, w := range n.waiters {
		w.Resume()
	}
	n.probes, n.queued, n.waiters = 0, nil, nil
	for _, frame := range queued {
		n.layer.Neighbours.queuedBytes -= len(frame)
	}
	return queued
}

// waitersAddr returns the address to ask from, if connections wait.
func (n *neighbour) waitersAddr() netip.Addr {
	if len(n.waiters) > 0 && n.waiters[0].LocalAddr().Is4() == n.addr.Is4() {
		return n.waiters[0].LocalAddr()
	}
	return netip.Addr{}
}

// enqueue returns room for a frame that waits for the neighbour's address.
func (n *neighbour) enqueue(size int) wire.Ethernet {
	table := &n.layer.Neighbours
	if n == table.unreachable {
		return n.layer.Link.lose(size, drop.NoRoute)
	}
	// Every neighbour may hold one frame, however many the dead ones hold.
	if len(n.queued) == MaxQueuedFrames || len(n.queued) > 0 && table.queuedBytes+size > MaxQueuedBytes {
		return n.layer.Link.lose(size, drop.Unresolved)
	}
	table.queuedBytes += size
	frame := make([]byte, size)
	n.queued = append(n.queued, frame)
	return frame
}
