//go:build ignore

package ip

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/duet/duet/internal/system/fifo"
)

const (
	// maxNeighbours leaves out routers, of which there are no more than routes.
	maxNeighbours = 4096
	// maxRegulars leaves new neighbours room to be resolved in, however many are in use.
	maxRegulars = maxNeighbours * 3 / 4

	// A neighbour is in use for busyFor after TCP got through, or after it was sent
	// more frames than the retries of a handshake that never ends.
	busyFor    = time.Minute
	busyFrames = 8
)

// A neighbourTable evicts its oldest newcomer when it is full. One that is in
// use by then becomes a regular, and gives way only once it is no longer.
type neighbourTable struct {
	byAddr              map[netip.Addr]*neighbour
	newcomers, regulars fifo.Queue[*neighbour]
	parkedBytes         int
}

func (s *Stack) initNeighbours() {
	s.neighbours.byAddr = map[netip.Addr]*neighbour{}
	// Always in mid-probe, so that it is never probed.
	s.nowhere = &neighbour{stack: s, evicted: true, probes: 1}
}

// neighbour finds or makes the entry for addr.
func (s *Stack) neighbour(addr netip.Addr) *neighbour {
	table := &s.neighbours
	if n := table.byAddr[addr]; n != nil {
		return n
	}
	n := &neighbour{stack: s, addr: addr}
	n.probeTimer.owner, table.byAddr[addr] = n, n
	if !s.net.routes.routers[addr] {
		s.trimNeighbours(maxNeighbours - 1)
		table.newcomers.Push(n)
	}
	return n
}

func (s *Stack) trimNeighbours(keep int) {
	table := &s.neighbours
	for table.newcomers.Len()+table.regulars.Len() > keep {
		n := table.newcomers.Pop()
		if n.inUse() {
			if table.regulars.Len() < maxRegulars {
				table.regulars.Push(n)
				continue
			}
			stays := table.regulars.Pop()
			if !stays.inUse() {
				stays, n = n, stays
			}
			table.regulars.Push(stays)
		}
		n.evicted = true
		s.stats.Drops[DropUnresolved] += uint64(len(n.settle()))
		delete(table.byAddr, n.addr)
	}
}

func (n *neighbour) inUse() bool {
	return (n.confirmed != 0 || n.frames >= busyFrames) && n.stack.now.since(max(n.confirmed, n.usedAt)) < busyFor
}

// reroute makes every path look for its hop again, without a visit to each
// connection: all entries count as evicted, and copies take their places.
func (s *Stack) reroute() {
	table, routers := &s.neighbours, s.net.routes.routers
	old := table.byAddr
	table.byAddr = make(map[netip.Addr]*neighbour, len(old))
	move := func(n *neighbour, to *fifo.Queue[*neighbour]) {
		s.timers.stop(&n.probeTimer)
		for _, c := range n.waiters { // their hop may be another now
			c.awaitHopAgain()
		}
		n.waiters = nil
		heir := new(*n)
		n.evicted, n.probes, n.parked = true, 1, nil
		heir.probeTimer.owner = heir
		if heir.probes > 0 {
			s.timers.fireBy(&heir.probeTimer, heir.probeAt)
		}
		table.byAddr[n.addr] = heir
		if !routers[n.addr] {
			to.Push(heir)
		}
		delete(old, n.addr)
	}
	for _, queue := range []*fifo.Queue[*neighbour]{&table.regulars, &table.newcomers} {
		for range queue.Len() {
			move(queue.Pop(), queue)
		}
	}
	for _, formerRouter := range slices.SortedFunc(maps.Keys(old), netip.Addr.Compare) {
		move(old[formerRouter], &table.newcomers)
	}
	s.trimNeighbours(maxNeighbours)
}
