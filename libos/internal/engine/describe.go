package engine

import (
	"cmp"
	"maps"
	"net"
	"net/netip"
	"slices"

	"github.com/duet/duet/internal/operations/inspect"
	"github.com/duet/duet/tcpip"
)

// DescribeBatch is the most connections that are described under one hold of a loop's lock.
const DescribeBatch = 256

// Sockets yields the listeners and UDP sockets, and then the connections. Each
// list is valid until the next, and no lock is held while it is yielded.
func (e *Engine) Sockets(yield func([]inspect.Socket) bool) {
	for list := range slices.Chunk(e.Bound(), DescribeBatch) {
		if !yield(list) {
			return
		}
	}
	for _, l := range e.loops {
		if !l.describeConns(yield) {
			return
		}
	}
}

func (l *Loop) describeConns(yield func([]inspect.Socket) bool) bool {
	list, infos := make([]inspect.Socket, 0, DescribeBatch), make([]inspect.TCPInfo, DescribeBatch)
	l.mu.Lock()
	for c := range l.stack.Conns() {
		if list = append(list, DescribeConn(c, &infos[len(list)])); len(list) == DescribeBatch {
			l.mu.Unlock()
			if !yield(list) {
				return false
			}
			list = list[:0]
			l.mu.Lock()
		}
	}
	l.mu.Unlock()
	return len(list) == 0 || yield(list)
}

// DescribeConn describes c. The result points to space, where it stores the figures of TCP.
func DescribeConn(c *tcpip.Conn, space *inspect.TCPInfo) inspect.Socket {
	info := c.Info()
	*space = inspect.TCPInfo{
		RTT: info.RTT.Microseconds(), RTTVariance: info.RTTVariance.Microseconds(),
		MSS: info.MSS, CongestionWindow: info.CongestionWindow, PeerWindow: info.PeerWindow, Retransmits: info.Retransmits,
	}
	return inspect.Socket{
		Proto: "tcp", State: c.State().String(), Local: c.LocalAddr(), Remote: c.RemoteAddr(),
		ReceiveQueue: info.Unread, SendQueue: info.Unacknowledged, TCP: space,
	}
}

// Bound describes the listeners and UDP sockets, in order.
func (e *Engine) Bound() (list []inspect.Socket) {
	e.mu.Lock()
	sockets := slices.Collect(maps.Keys(e.sockets))
	e.mu.Unlock()
	for _, socket := range sockets {
		if s, ok := socket.(interface{ describe() inspect.Socket }); ok {
			list = append(list, s.describe())
		}
	}
	slices.SortFunc(list, CompareBound)
	return list
}

// CompareBound orders sockets by protocol, port and address.
func CompareBound(a, b inspect.Socket) int {
	return cmp.Or(cmp.Compare(a.Proto, b.Proto), cmp.Compare(a.Local.Port(), b.Local.Port()), a.Local.Compare(b.Local))
}

func (ln *Listener) describe() inspect.Socket {
	s := inspect.Socket{Proto: "tcp", State: "LISTEN", Local: EndpointOf(ln.addr), ReceiveQueue: len(ln.fromKernel)}
	for index, bound := range ln.stacks {
		l := ln.engine.loops[index]
		l.mu.Lock()
		s.ReceiveQueue += bound.Waiting()
		s.SendQueue += tcpip.Backlog
		l.mu.Unlock()
	}
	return s
}

func (c *PacketConn) describe() inspect.Socket {
	c.loop.mu.Lock()
	defer c.loop.mu.Unlock()
	s := inspect.Socket{Proto: "udp", State: "UNCONNECTED", Local: EndpointOf(c.local), ReceiveQueue: c.received.payloads.Len()}
	for _, share := range c.shares {
		s.ReceiveQueue += share.received.payloads.Len()
	}
	if c.peer.IsValid() {
		s.State, s.Remote = tcpip.Established.String(), EndpointOf(c.remote)
	}
	return s
}

// EndpointOf returns the address and port of a TCP or UDP address.
func EndpointOf(addr net.Addr) netip.AddrPort {
	ip, ok := addr.(interface{ AddrPort() netip.AddrPort })
	if !ok {
		return netip.AddrPort{}
	}
	end := ip.AddrPort()
	return netip.AddrPortFrom(cmp.Or(end.Addr().Unmap(), netip.IPv6Unspecified()), end.Port())
}
