package tcpip

import (
	"net/netip"
	"syscall"
	"time"

	"github.com/duet/duet/internal/wire"
	"github.com/duet/duet/nic"
)

const (
	maxNeighbours = 4096
	// trustFor is how long a hardware address is used without asking again.
	// It is short because a link that filters by address does not show us a
	// router's announcement of a new one.
	trustFor      = 5 * time.Second
	probeInterval = time.Second
	maxProbes     = 3

	// Frames wait for an answer within these bounds, so that a dead neighbour
	// cannot crowd out the others.
	maxParkedFrames = 256     // each
	maxParkedBytes  = 8 << 20 // in all
)

// A neighbourTable evicts its oldest entry when it is full.
type neighbourTable struct {
	byAddr      map[netip.Addr]*neighbour
	byAge       []*neighbour
	oldest      int
	parkedBytes int
}

// A neighbour is a host or router on the link. Its entry ages as in RFC 1122
// section 2.3.2.1: one that is in use is polled, and forgotten if it is silent.
type neighbour struct {
	stack        *Stack
	addr, source netip.Addr
	mac          nic.MAC
	resolved     bool
	evicted      bool
	probes       int
	confirmed    Instant
	probeTimer   timer
	parked       []wire.Ethernet
}

// neighbour finds or makes the entry for addr, which is asked for from source.
func (s *Stack) neighbour(addr, source netip.Addr) *neighbour {
	table := &s.neighbours
	if n := table.byAddr[addr]; n != nil {
		return n
	}
	n := &neighbour{stack: s, addr: addr, source: source}
	n.probeTimer.owner = n
	table.byAddr[addr] = n
	if len(table.byAge) < maxNeighbours {
		table.byAge = append(table.byAge, n)
		return n
	}
	old := table.byAge[table.oldest]
	table.byAge[table.oldest] = n
	table.oldest = (table.oldest + 1) % maxNeighbours
	old.evicted = true
	s.stats.Drops[DropUnresolved] += uint64(len(old.settle()))
	delete(table.byAddr, old.addr)
	return n
}

// use is called before each frame to the neighbour.
func (n *neighbour) use() {
	if n.probes > 0 {
		return
	}
	if !n.resolved {
		n.probe(wire.Broadcast)
	} else if n.stack.now.since(n.confirmed) > trustFor {
		n.probe(n.mac)
	}
}

// doubt is TCP's advice that frames are not getting through.
func (n *neighbour) doubt() {
	if n.probes == 0 && n.stack.now.since(n.confirmed) > probeInterval/2 {
		n.probe(wire.Broadcast)
	}
}

func (n *neighbour) probe(to nic.MAC) {
	s := n.stack
	n.probes++
	s.sendARP(to, wire.ARP{Sender: n.source, Target: n.addr})
	s.timers.fireBy(&n.probeTimer, s.now.add(probeInterval))
}

func (n *neighbour) expire() {
	if n.probes < maxProbes {
		n.probe(wire.Broadcast)
		return
	}
	n.resolved = false
	for _, frame := range n.settle() {
		n.stack.drop(DropUnresolved)
		n.stack.reportTrouble(wire.IPv4(frame.Payload()), trouble{err: syscall.EHOSTUNREACH}, &arrival{passed: true})
	}
}

func (n *neighbour) learn(mac nic.MAC) {
	s := n.stack
	n.mac, n.resolved, n.confirmed = mac, true, s.now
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
	n.probes, n.parked = 0, nil
	for _, frame := range parked {
		n.stack.neighbours.parkedBytes -= len(frame)
	}
	return parked
}

// park returns room for a frame that waits for the neighbour's address.
func (n *neighbour) park(size int) wire.Ethernet {
	table := &n.stack.neighbours
	// Every neighbour may hold one frame, however many the dead ones hold.
	if len(n.parked) == maxParkedFrames || len(n.parked) > 0 && table.parkedBytes+size > maxParkedBytes {
		return n.stack.loseFrame(size, DropUnresolved)
	}
	table.parkedBytes += size
	frame := make([]byte, size)
	n.parked = append(n.parked, frame)
	return frame
}
