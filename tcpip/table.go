package tcpip

import (
	"encoding/binary"
	"hash/maphash"
	"math/bits"
)

// maxConns bounds the connections of a stack, in all states.
const maxConns = 1 << 21

// A flowKey stands for a flow in the table of connections, in a third of the
// room. Its seed is secret, so two flows share one only by a chance of one in
// 2^64. The second is then not opened.
type flowKey uint64

var flowSeed = maphash.MakeSeed()

func keyOf(flow Flow) flowKey { return flowKey(maphash.Comparable(flowSeed, flow)) }

// The cache of recent connections has at least slotsPerConn slots for each connection, up to maxRecentSlots.
const (
	slotsPerConn   = 4
	maxRecentSlots = 1 << 15
)

// A connTable finds a stack's connections, in any state, by their flows.
type connTable struct {
	byKey  map[flowKey]*Conn
	recent recentConns
}

func newConnTable() connTable {
	return connTable{byKey: map[flowKey]*Conn{}, recent: make(recentConns, slotsPerConn)}
}

// recentConns remembers the connections last heard from, so that busy ones are found without
// the map and its two hashes. Its own hash needs no key: a collision costs only the lookup
// that would have been made anyway. Its length is a power of two.
type recentConns []*Conn

func (r recentConns) slot(flow *Flow) **Conn {
	const golden = 0x9e3779b97f4a7c15
	key := uint64(binary.BigEndian.Uint32(flow.Remote[12:]))<<32 | uint64(flow.LocalPort)<<16 | uint64(flow.RemotePort)
	index, _ := bits.Mul64(key*golden, uint64(len(r))) // the product's top bits, which are the best mixed
	return &r[index]
}

// carries reports whether c, which may be nil, is the connection of a flow.
func carries(c *Conn, flow *Flow) bool {
	return c != nil && c.localPort == flow.LocalPort && c.remotePort == flow.RemotePort &&
		c.path.Remote.As16() == flow.Remote && c.path.Local.As16() == flow.Local
}

// find returns a flow's connection, or nil.
func (t *connTable) find(flow *Flow) *Conn {
	slot := t.recent.slot(flow)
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
	if slots := len(t.recent); slots < slotsPerConn*len(t.byKey) && slots < maxRecentSlots {
		t.recent = make(recentConns, 2*slots)
	}
}

func (t *connTable) remove(c *Conn) {
	flow := c.flow()
	delete(t.byKey, keyOf(flow))
	*t.recent.slot(&flow) = nil
}

// abandon ends the connections that match.
func (t *connTable) abandon(matches func(*Conn) bool) {
	for _, c := range t.byKey {
		if matches(c) {
			c.abandon()
		}
	}
}
