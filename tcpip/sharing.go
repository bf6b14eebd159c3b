package tcpip

import (
	"errors"
	"syscall"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

// Sharing is a stack's part in an address that a network server shares out by port.
type Sharing uint8

const (
	// Alone has every port.
	Alone Sharing = iota
	// Host is the server's own stack. It reaches its address through the link.
	Host
	// Tenant has only some ports, and no ephemeral ones until [Stack.SetEphemeral].
	// It too reaches its address through the link. It refuses nothing itself, but
	// hands the frame back: a process that had the port earlier may want it.
	// A tenant whose addresses are Borrowed has no server, and only the bound on its ports.
	Tenant
)

// ErrNoPorts is a tenant's error when it needs more ephemeral ports.
var ErrNoPorts = errors.New("no ephemeral port is free")

// noPorts returns the error for having run out of ports, which is errno unless more can be had.
func (s *Stack) noPorts(errno syscall.Errno) error {
	if s.config.Role.HasSomePorts() {
		return ErrNoPorts
	}
	return errno
}

func (s *Stack) initSharing() {
	if s.config.Role.ReachesItselfByLink() {
		// Always in mid-probe, so that it is never probed.
		s.server = &neighbour{stack: s, resolved: true, probes: 1}
	}
	if s.config.Role.HasSomePorts() {
		s.ephemeral, s.portUsers = nil, make([]int32, 1<<16)
	}
}

// handedBack returns a packet to the server, if the stack is a tenant.
func (s *Stack) handedBack(packet *ipPacket, a *arrival) bool {
	if !s.config.Role.HandsBack() || a.looped {
		return false
	}
	p := path{local: packet.src, remote: packet.dst}
	frame := s.stageFrame(p.transportStart()+len(packet.payload), nic.Offload{})
	if frame == nil {
		s.drop(DropLinkFull)
		return true
	}
	// The server takes no options or extension headers, and notes a second round in the hop limit.
	copy(s.putHeaders(frame, wire.HandBack, &p, packet.proto, len(packet.payload), false), packet.payload)
	switch {
	case len(packet.whole) == len(frame.Payload()):
		copy(frame.Payload(), packet.whole[:p.ipLen()]) // with its ECN field
	case p.remote.Is4():
		wire.IPv4(frame.Payload()).SetTTL(wire.IPv4(packet.whole).TTL())
	default:
		wire.IPv6(frame.Payload()).SetHopLimit(wire.IPv6(packet.whole).HopLimit())
	}
	return true
}

// mayBePredecessors reports whether g answers a SYN-ACK that is not ours. The
// port's last holder may have had the first copy of the SYN, and we the second.
func (c *Conn) mayBePredecessors(g *segment) bool {
	return c.listener != nil && g.flags.Has(wire.ACK) && !c.acksSYN(g)
}

func (c *Conn) countPortUser(delta int32) {
	if users := c.stack.portUsers; users != nil {
		users[c.localPort] += delta
	}
}

// UsesTCP reports whether a tenant has a listener on a port, or a connection that is not in TIME-WAIT.
func (s *Stack) UsesTCP(port uint16) bool {
	return s.portUsers != nil && s.portUsers[port] > 0 || s.Listens(port)
}

// Listens reports whether a tenant has a listener on a port.
func (s *Stack) Listens(port uint16) bool { return usesPort(s, s.listeners, port) }

// UsesUDP reports whether a tenant has a socket on a port.
func (s *Stack) UsesUDP(port uint16) bool { return usesPort(s, s.udp, port) }
