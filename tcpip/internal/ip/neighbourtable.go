package ip

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/duet/duet/internal/system/fifo"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/drop"
)

const (
	// MaxNeighbours leaves out routers, of which there are no more than routes.
	MaxNeighbours = 4096
	// maxProtected leaves room for new neighbours to be resolved, however many are in use.
	maxProtected = MaxNeighbours * 3 / 4

	// A neighbour is in use for BusyFor after TCP got through, or after it was sent
	// BusyFrames, which is more than the retries of a handshake that never ends.
	BusyFor    = time.Minute
	BusyFrames = 8
)

// Neighbours finds and remembers the hardware addresses of other hosts on the link, by ARP and neighbour discovery.
//
// It is a segmented cache. A new entry is probationary, and when the table is full the oldest of
// those is evicted. If that one is in use it becomes protected instead, and stays for as long as it is in use.
type Neighbours struct {
	layer                   *Layer
	byAddr                  map[netip.Addr]*neighbour
	probationary, protected fifo.Queue[*neighbour]
	queuedBytes             int

	// These two are in no table. Their count of probes is never zero, so they are never probed.
	server      *neighbour // the hop to other programs on a shared address; nil if there are none
	unreachable *neighbour // the hop of paths that have lost their route or address
}

func (t *Neighbours) init(l *Layer) {
	t.layer, t.byAddr = l, map[netip.Addr]*neighbour{}
	t.unreachable = &neighbour{layer: l, evicted: true, probes: 1}
	if l.role.ReachesItselfByLink() {
		t.server = &neighbour{layer: l, resolved: true, probes: 1}
	}
}

// Set gives a neighbour's hardware address. The zero address makes the table forget it.
func (t *Neighbours) Set(addr netip.Addr, mac nic.MAC) {
	if n := t.byAddr[addr]; mac != (nic.MAC{}) {
		t.entry(addr).learn(mac)
	} else if n != nil {
		n.resolved = false
	}
}

// Lookup returns a neighbour's hardware address, if that is known.
func (t *Neighbours) Lookup(addr netip.Addr) (mac nic.MAC, found bool) {
	if n := t.byAddr[addr]; n != nil && n.resolved {
		return n.mac, true
	}
	return mac, false
}

// QueuedBytes returns the size of the frames that wait for a hardware address.
func (t *Neighbours) QueuedBytes() int { return t.queuedBytes }

// entry finds or makes the entry for addr.
func (t *Neighbours) entry(addr netip.Addr) *neighbour {
	if n := t.byAddr[addr]; n != nil {
		return n
	}
	n := &neighbour{layer: t.layer, addr: addr}
	n.probeTimer.Init(n)
	t.byAddr[addr] = n
	if !t.layer.routes.routers[addr] {
		t.trim(MaxNeighbours - 1)
		t.probationary.Push(n)
	}
	return n
}

func (t *Neighbours) trim(keep int) {
	for t.probationary.Len()+t.protected.Len() > keep {
		n := t.probationary.Pop()
		if n.inUse() {
			if t.protected.Len() < maxProtected {
				t.protected.Push(n)
				continue
			}
			stays := t.protected.Pop()
			if !stays.inUse() {
				stays, n = n, stays
			}
			t.protected.Push(stays)
		}
		n.evicted = true
		t.layer.drops[drop.Unresolved] += uint64(len(n.endProbing()))
		delete(t.byAddr, n.addr)
	}
}

func (n *neighbour) inUse() bool {
	return (n.confirmedAt != 0 || n.frames >= BusyFrames) && n.layer.clock.Now().Since(max(n.confirmedAt, n.usedAt)) < BusyFor
}

// invalidatePaths makes every path look for its neighbour again, without a visit to each
// connection: it marks all entries as evicted, and puts copies in their places.
func (t *Neighbours) invalidatePaths() {
	l, old := t.layer, t.byAddr
	t.byAddr = make(map[netip.Addr]*neighbour, len(old))
	move := func(n *neighbour, to *fifo.Queue[*neighbour]) {
		l.clock.Stop(&n.probeTimer)
		for _, w := range n.waiters {
			w.Rerouted()
		}
		n.waiters = nil
		fresh := new(*n)
		n.evicted, n.probes, n.queued = true, 1, nil
		fresh.probeTimer.Init(fresh)
		if fresh.probes > 0 {
			l.clock.FireBy(&fresh.probeTimer, fresh.probeAt)
		}
		t.byAddr[n.addr] = fresh
		if !l.routes.routers[n.addr] {
			to.Push(fresh)
		}
		delete(old, n.addr)
	}
	for _, queue := range []*fifo.Queue[*neighbour]{&t.protected, &t.probationary} {
		for range queue.Len() {
			move(queue.Pop(), queue)
		}
	}
	for _, formerRouter := range slices.SortedFunc(maps.Keys(old), netip.Addr.Compare) {
		move(old[formerRouter], &t.probationary)
	}
	t.trim(MaxNeighbours)
}

// announce tells every neighbour that addr is at our hardware address.
func (t *Neighbours) announce(addr netip.Addr) {
	if addr.Is4() {
		t.sendARP(wire.Broadcast, wire.ARP{Sender: addr, Target: addr})
		return
	}
	m := wire.ND{Type: wire.NeighbourAdvertisement, Target: addr, MAC: t.layer.Link.info.MAC, Override: true}
	t.sendND(wire.GroupMAC(wire.AllNodes), addr, wire.AllNodes, m)
}
