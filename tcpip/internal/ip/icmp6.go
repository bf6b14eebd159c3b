package ip

import (
	"syscall"

	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/drop"
)

// inputICMPv6 follows RFC 4443.
func (l *Layer) inputICMPv6(p *Packet, chain *wire.Chain) {
	m, ok := wire.ViewICMP(p.Payload)
	if !ok {
		l.drops.Add(drop.Malformed)
		return
	}
	discovery := m.Type() >= wire.RouterAdvertisement && m.Type() <= wire.NeighbourAdvertisement
	switch {
	case !m.ChecksumOK6(p.Src, p.Dst):
		l.drops.Add(drop.Checksum)
	case m.Type() == wire.MLDQuery: // it may be for a sibling's group
		l.Groups.inputMLD(p, chain)
	case p.ToGroup && (m.IsError6() || !l.Groups.has6(p.Dst)):
		l.drops.Add(drop.NotForUs)
	case discovery && (wire.IPv6(p.Whole).HopLimit() != wire.NDHopLimit || chain.Fragmented): // RFC 6980
		l.drops.Add(drop.Malformed)
	case m.Type() == wire.RouterAdvertisement:
		l.adverts.input(p)
	case discovery:
		l.Neighbours.inputND(p)
	case m.Type() == wire.ICMPv6Echo && (!p.ToGroup || l.role.AnswersForAddrs()):
		l.sendICMP(p, wire.ICMPv6EchoReply, 0, m.Rest(), m.Payload())
	case m.Type() == wire.ICMPv6TooBig && m.Rest() < minMTU6: // RFC 8201 section 4
		l.drops.Add(drop.Unacceptable)
	case m.IsError6():
		l.inputError(p, errorOf6(m))
	default:
		l.drops.Add(drop.Unsupported)
	}
}

// errorOf6 gives the errors that Linux does.
func errorOf6(m wire.ICMP) Error {
	switch m.Type() {
	case wire.ICMPv6TooBig:
		return Error{Errno: syscall.EMSGSIZE, MTU: int(min(m.Rest(), maxPacket))}
	case wire.ICMPv6ParameterProblem:
		return Error{Errno: syscall.EPROTO, Hard: true}
	case wire.ICMPv6Unreachable:
		switch m.Code() {
		case wire.Code6NoRoute:
			return Error{Errno: syscall.ENETUNREACH}
		case wire.Code6Prohibited, wire.Code6FailedPolicy, wire.Code6RejectRoute:
			return Error{Errno: syscall.EACCES, Hard: true}
		case wire.Code6PortUnreachable:
			return Error{Errno: syscall.ECONNREFUSED, Hard: true}
		}
	}
	return Error{Errno: syscall.EHOSTUNREACH}
}

func (l *Layer) sendProblem(cause *Packet, p wire.Problem) {
	if p.Pointer != 0 && (!cause.ToGroup || p.EvenForGroup && l.Groups.has6(cause.Dst)) {
		l.sendError(cause, wire.ICMPv6ParameterProblem, p.Code, uint32(p.Pointer))
	}
}
