package tcpip

import (
	"encoding/binary"
	"hash/maphash"
)

// maxConns bounds the connections of a stack, in all states.
const maxConns = 1 << 21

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

// A connTable finds a stack's connections, in any state, by their flows.
type connTable struct {
	byKey  map[flowKey]*Conn
	recent *recentConns // nil until the table is large
	last   *Conn        // stands in for recent until then
}

// recentConns remembers the connections last heard from, so that the busy few
// among very many are found without the map. Its hash needs no key: a
// collision costs only the lookup that would have been made anyway.
type recentConns [1 << recentBits]*Conn

func (r *recentConns) slot(flow *Flow) **Conn {
	const golden = 0x9e3779b97f4a7c15
	key := uint64(binary.BigEndian.Uint32(flow.Remote[12:]))<<32 | uint64(flow.LocalPort)<<16 | uint64(flow.RemotePort)
	return &r[key*golden>>(64-recentBits)]
}

// carries reports whether c, which may be nil, is the connection of a flow.
func carries(c *Conn, flow *Flow) bool {
	return c != nil && c.localPort == flow.LocalPort && c.remotePort == flow.RemotePort &&
		c.path.Remote.As16() == flow.Remote && c.path.Local.As16() == flow.Local
}

// find returns a flow's connection, or nil.
func (t *connTable) find(flow *Flow) *Conn {
	slot := &t.last
	if t.recent != nil {
		slot = t.recent.slot(flow)
	}
	if carries(*slot, flow) {
		return *slot
	}
	c := t.byKey[keyOf(*flow)]
	if !carries(c, flow) {
		return nil
	}
	*slot = c
	return c
}

func (t *connTable) full() bool { return len(t.byKey) >= maxConns }

// free reports whether no connection has the flow or its key.
func (t *connTable) free(flow Flow) bool { return t.byKey[keyOf(flow)] == nil }

func (t *connTable) add(c *Conn) {
	t.byKey[keyOf(c.flow())] = c
	if len(t.byKey) > largeTable && t.recent == nil {
		t.recent = new(recentConns)
	}
}

func (t *connTable) remove(c *Conn) {
	flow := c.flow()
	delete(t.byKey, keyOf(flow))
	t.last = nil
	if t.recent != nil {
		*t.recent.slot(&flow) = nil
	}
}

// abandon ends the connections that match.
func (t *connTable) abandon(matches func(*Conn) bool) {
	for _, c := range t.byKey {
		if matches(c) {
			c.abandon()
		}
	}
}
