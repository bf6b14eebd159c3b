package tcpip

import (
	"encoding/binary"
	"hash/maphash"
)

// A flowKey stands for a flow in the table of connections, in a third of the
// room. Its seed is secret, so two flows share one only by a chance of one in
// 2^64. The second is then not opened.
type flowKey uint64

var flowSeed = maphash.MakeSeed()

func keyOf(flow Flow) flowKey { return flowKey(maphash.Comparable(flowSeed, flow)) }

const (
	// largeTable is the number of connections past which their map no longer stays in the processor's caches.
	largeTable = 1 << 13
	recentBits = 15
)

// recentConns remembers the connections last heard from, so that the busy few
// among very many are found without the map. Its hash needs no key: a
// collision costs only the lookup that would have been made anyway.
type recentConns [1 << recentBits]*Conn

func (r *recentConns) slot(flow *Flow) **Conn {
	const golden = 0x9e3779b97f4a7c15
	key := uint64(binary.BigEndian.Uint32(flow.remote[12:]))<<32 | uint64(flow.localPort)<<16 | uint64(flow.remotePort)
	return &r[key*golden>>(64-recentBits)]
}

func (c *Conn) carries(flow *Flow) bool {
	return c != nil && c.localPort == flow.localPort && c.remotePort == flow.remotePort &&
		c.path.remote.As16() == flow.remote && c.path.local.As16() == flow.local
}

// find returns a flow's connection, or nil.
func (s *Stack) find(flow *Flow) *Conn {
	slot := &s.overload.last
	if s.overload.recent != nil {
		slot = s.overload.recent.slot(flow)
	}
	if (*slot).carries(flow) {
		return *slot
	}
	c := s.conns[keyOf(*flow)]
	if !c.carries(flow) {
		return nil
	}
	*slot = c
	return c
}

func (s *Stack) enter(c *Conn) {
	s.conns[keyOf(c.flow())] = c
	if len(s.conns) > largeTable && s.overload.recent == nil {
		s.overload.recent = new(recentConns)
	}
}

func (s *Stack) remove(c *Conn) {
	flow := c.flow()
	delete(s.conns, keyOf(flow))
	s.overload.last = nil
	if s.overload.recent != nil {
		*s.overload.recent.slot(&flow) = nil
	}
}
