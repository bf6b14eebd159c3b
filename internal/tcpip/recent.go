package tcpip

import "encoding/binary"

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

// find returns a flow's connection, or nil.
func (s *Stack) find(flow *Flow) *Conn {
	if s.overload.recent == nil {
		return s.conns[*flow]
	}
	slot := s.overload.recent.slot(flow)
	if c := *slot; c != nil && c.flow == *flow {
		return c
	}
	c := s.conns[*flow]
	if c != nil {
		*slot = c
	}
	return c
}

func (s *Stack) enter(c *Conn) {
	if s.conns[c.flow] = c; len(s.conns) > largeTable && s.overload.recent == nil {
		s.overload.recent = new(recentConns)
	}
}

func (s *Stack) remove(c *Conn) {
	if delete(s.conns, c.flow); s.overload.recent != nil {
		*s.overload.recent.slot(&c.flow) = nil
	}
}
