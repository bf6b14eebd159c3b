package tcpip

import (
	"maps"
	"math"
	"net/netip"
	"slices"
	"syscall"

	"github.com/duet/duet/internal/finisher/connmem"
	"github.com/duet/duet/internal/system/fifo"
	"github.com/duet/duet/tcpip/internal/sibling"
)

// loadStep is about how many bytes of adopted queues one Output copies.
const loadStep = 512 << 10

// An adoption is the connections that a stack has taken over from processes that have ended.
type adoption struct {
	stack    *Stack
	unloaded fifo.Queue[*adoptee] // whose queues are still in the other process's memory
	ports    map[uint16]int       // how many use each local port
}

// Adopt takes over a recorded connection as an orphan, which sends what is queued and then a
// FIN, or a reset if the record says so. It discards the stream and reports false if it cannot,
// as when the flow is taken by a connection that is not in TIME-WAIT, or its addresses make no sense.
// The local address need not be the stack's, which then answers for it until its last adopted connection has ended.
//
// Output copies the queues in steps, in the order of adoption. Until its queue has been copied, a
// connection is silent, and has no record in the stack's own Memory.
func (s *Stack) Adopt(stream *connmem.Stream) bool {
	local, remote := stream.Local.Addr(), stream.Remote.Addr()
	flow := sibling.FlowOf(stream.Local, stream.Remote)
	if old := s.conns.find(&flow); old != nil && old.state == TimeWait {
		old.finish()
	}
	if stream.Local == stream.Remote || !s.ip.Adopted.Allows(local, remote) || s.conns.full() || !s.claim(flow) {
		stream.Discard()
		return false
	}
	s.ip.Adopted.Count(local, 1)
	a := newAdoptee(s.newConn(flow, s.ip.Adopted.Path(local, remote), Established), stream)
	s.adoption.count(a, 1)
	if stream.Len == 0 {
		a.load()
	} else {
		s.adoption.unloaded.Push(a)
	}
	return true
}

// SetAdoptedRoutes gives the routes of the process whose connections the stack adopts, for the peers to which it has
// none of its own. A peer without any route is taken to be on the link. It must be called before [Stack.Adopt].
func (s *Stack) SetAdoptedRoutes(addrs []netip.Prefix, routes []Route) {
	s.ip.Adopted.SetRoutes(addrs, routes)
}

// Forget ends a flow's connection, if there is one, and tells the peer nothing. It is for one that a newer connection has replaced.
func (s *Stack) Forget(local, remote netip.AddrPort) {
	flow := sibling.FlowOf(local, remote)
	if c := s.conns.find(&flow); c != nil {
		c.fail(syscall.ECONNABORTED)
	}
}

// AdoptedPorts returns the local ports of the adopted connections that have yet to reach TIME-WAIT or their end, in order.
func (s *Stack) AdoptedPorts() []uint16 { return slices.Sorted(maps.Keys(s.adoption.ports)) }

// LoadAdopted copies all the queues that Output has not come to yet.
func (s *Stack) LoadAdopted() { s.adoption.load(math.MaxInt) }

// DiscardUnloaded forgets the adopted connections that Output has not come to yet, and so closes the descriptors that they were in.
func (s *Stack) DiscardUnloaded() {
	for d := &s.adoption; d.loading(); {
		if a := d.unloaded.Pop(); a.stream != nil {
			a.conn.finish()
		}
	}
}

// OwnClosing reports whether any of the connections that Stats counts as Closing was not adopted.
// With AbortOwn, it lets a stack end its own connections and leave the adopted ones to a finisher.
func (s *Stack) OwnClosing() bool {
	if s.stats.Adopted == 0 {
		return s.stats.Closing > 0
	}
	for _, c := range s.conns.byKey {
		if c.state.Draining() && c.adoptee() == nil {
			return true
		}
	}
	return false
}

// AbortOwn is [Stack.AbortAll] for the connections that were not adopted.
func (s *Stack) AbortOwn() { s.conns.abandon(func(c *Conn) bool { return c.adoptee() == nil }) }

// count adds an adopted connection to the figures, or with a change of -1 removes it.
func (d *adoption) count(a *adoptee, change int) {
	if d.ports == nil {
		d.ports = map[uint16]int{}
	}
	port, stats := a.conn.localPort, &d.stack.stats
	stats.Adopted += change
	stats.AdoptedBytes += change * a.length
	d.ports[port] += change
	if d.ports[port] == 0 {
		delete(d.ports, port)
	}
}

func (d *adoption) loading() bool { return d.unloaded.Len() > 0 }

// load copies queues until it has copied about so many bytes.
func (d *adoption) load(bytes int) {
	for bytes > 0 && d.loading() {
		if a := d.unloaded.Pop(); a.stream != nil {
			bytes -= a.length
			a.load()
		}
	}
}
