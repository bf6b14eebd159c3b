//go:build ignore

package ip

import (
	"net/netip"
	"syscall"

	"github.com/duet/duet/nic/wire"
)

// inputICMPv6 follows RFC 4443.
func (s *Stack) inputICMPv6(packet *ipPacket, chain *wire.Chain, a *arrival) {
	m, ok := wire.ViewICMP(packet.payload)
	if !ok {
		s.drop(DropMalformed)
		return
	}
	discovery := m.Type() >= wire.RouterAdvertisement && m.Type() <= wire.NeighbourAdvertisement
	switch {
	case !m.ChecksumOK6(packet.src, packet.dst):
		s.drop(DropChecksum)
	case m.Type() == wire.MLDQuery: // it may be for a sibling's group
		s.inputMLD(packet, chain, a)
	case packet.toGroup && (m.IsError6() || !s.isIn(packet.dst)):
		s.drop(DropNotForUs)
	case discovery && (wire.IPv6(packet.whole).HopLimit() != wire.NDHopLimit || chain.Fragmented): // RFC 6980
		s.drop(DropMalformed)
	case m.Type() == wire.RouterAdvertisement:
		s.inputAdvert(packet, a)
	case discovery:
		s.inputND(packet, a)
	case m.Type() == wire.ICMPv6Echo && (!packet.toGroup || s.config.Role.AnswersForAddrs()):
		s.sendICMP(packet, wire.ICMPv6EchoReply, 0, m.Rest(), m.Payload())
	case m.Type() == wire.ICMPv6TooBig && m.Rest() < minMTU6: // RFC 8201 section 4
		s.drop(DropUnacceptable)
	case m.IsError6():
		s.inputError(packet, troubleOf6(m), a)
	default:
		s.drop(DropUnsupported)
	}
}

// isIn reports whether the stack is in an IPv6 group.
func (s *Stack) isIn(addr netip.Addr) bool {
	for _, a := range s.net.addrs {
		if a.is6() && (addr == wire.AllNodes || addr == wire.SolicitedNode(a.prefix.Addr())) {
			return true
		}
	}
	g := s.net.membership.find(addr)
	return g != nil && g.wanted()
}

// troubleOf6 gives the errors that Linux does.
func troubleOf6(m wire.ICMP) trouble {
	switch m.Type() {
	case wire.ICMPv6TooBig:
		return trouble{err: syscall.EMSGSIZE, mtu: int(min(m.Rest(), maxPacket))}
	case wire.ICMPv6ParameterProblem:
		return trouble{err: syscall.EPROTO, hard: true}
	case wire.ICMPv6Unreachable:
		switch m.Code() {
		case wire.Code6NoRoute:
			return trouble{err: syscall.ENETUNREACH}
		case wire.Code6Prohibited, wire.Code6FailedPolicy, wire.Code6RejectRoute:
			return trouble{err: syscall.EACCES, hard: true}
		case wire.Code6PortUnreachable:
			return trouble{err: syscall.ECONNREFUSED, hard: true}
		}
	}
	return trouble{err: syscall.EHOSTUNREACH}
}

func (s *Stack) sendProblem(cause *ipPacket, p wire.Problem) {
	if p.Pointer != 0 && (!cause.toGroup || p.EvenForGroup && s.isIn(cause.dst)) {
		s.sendError(cause, wire.ICMPv6ParameterProblem, p.Code, uint32(p.Pointer))
	}
}
