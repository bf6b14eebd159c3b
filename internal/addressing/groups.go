package addressing

import (
	"net/netip"
	"slices"
	"syscall"

	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip"
)

// Groups keeps a stack in multicast groups on behalf of other stacks, so that it sends
// their IGMP and MLD reports and answers queries. Call it as you would call the stack.
type Groups struct {
	socket *tcpip.UDPSocket
	limit  int
	joined map[netip.Addr]bool
}

// NewGroups joins up to limit groups on a stack that has no sockets yet.
func NewGroups(stack *tcpip.Stack, limit int) *Groups {
	// The port is free. A socket that is bound to a group gets no unicast or broadcast datagram.
	socket, _ := stack.BindUDP(netip.AddrPortFrom(wire.SolicitedNode(netip.IPv6Unspecified()), 1), netip.AddrPort{}, Discard{})
	return &Groups{socket: socket, limit: limit, joined: map[netip.Addr]bool{}}
}

// Set leaves the groups that are not wanted, and joins the new ones. Past the limit
// it keeps those that it had, and reports false.
func (g *Groups) Set(wanted []netip.Addr) (all bool) {
	wanted = union(wanted, nil)
	for group := range g.joined {
		if _, stays := slices.BinarySearchFunc(wanted, group, netip.Addr.Compare); !stays {
			_ = g.socket.Leave(group) // it is a member
			delete(g.joined, group)
		}
	}
	for _, group := range wanted {
		if !g.joined[group] && len(g.joined) < g.limit && g.socket.Join(group) == nil {
			g.joined[group] = true
		}
	}
	return len(g.joined) == len(wanted)
}

// Has reports whether the stack is in a group.
func (g *Groups) Has(group netip.Addr) bool { return g.joined[group] }

// Discard is a tcpip.Receiver for a socket that is never read.
type Discard struct{}

// Datagram does nothing.
func (Discard) Datagram(netip.AddrPort, []byte) {}

// Refused does nothing.
func (Discard) Refused(syscall.Errno) {}
