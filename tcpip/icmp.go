package tcpip

import (
	"net/netip"
	"syscall"
	"time"

	"github.com/duet/duet/internal/wire"
	"github.com/duet/duet/nic"
)

// ICMP errors are limited to Linux's rate (RFC 1812 section 4.3.2.8).
const (
	icmpErrorInterval = time.Millisecond
	icmpErrorBurst    = 50
)

func (s *Stack) inputICMP(packet *ipPacket, a *arrival) {
	m, ok := wire.ViewICMP(packet.payload)
	switch {
	case !ok:
		s.drop(DropMalformed)
	case wire.Sum(m, 0) != 0xffff:
		s.drop(DropChecksum)
	case m.Type() == wire.ICMPEcho && wire.IPv4Len+len(m) <= s.link.MTU:
		s.sendICMP(packet, wire.ICMPEchoReply, 0, m.Rest(), m.Payload())
	case m.IsError():
		if quoted, ok := wire.ViewIPv4(m.Payload()); ok {
			s.reportTrouble(quoted, troubleOf(m), a)
		} else {
			s.drop(DropMalformed)
		}
	default:
		s.drop(DropUnsupported)
	}
}

func (s *Stack) sendICMP(cause *ipPacket, t wire.ICMPType, code uint8, rest uint32, payload []byte) {
	p, ok := s.replyPath(cause)
	if !ok {
		return
	}
	m, _ := s.stagePacket(&p, wire.ProtoICMP, wire.ICMPLen+len(payload), nic.Offload{}, nil, false)
	if m == nil {
		s.drop(DropLinkFull)
		return
	}
	wire.ICMP(m).Put(t, code, rest, payload)
}

func (s *Stack) sendUnreachable(cause *ipPacket, code uint8) {
	if !s.icmpErrors.allows(s.now, icmpErrorInterval, icmpErrorBurst) {
		return
	}
	quoted := min(len(cause.whole), min(minMTU, s.link.MTU)-wire.IPv4Len-wire.ICMPLen)
	s.sendICMP(cause, wire.ICMPUnreachable, code, 0, cause.whole[:quoted])
}

// trouble is what became of a packet that we sent.
type trouble struct {
	err  syscall.Errno
	hard bool // trying again will not help (RFC 1122 section 4.2.3.9)
	mtu  int  // with EMSGSIZE, the largest packet that would have passed
}

func troubleOf(m wire.ICMP) trouble {
	if m.Type() != wire.ICMPUnreachable {
		return trouble{err: syscall.EHOSTUNREACH}
	}
	switch m.Code() {
	case wire.CodeNetUnreachable:
		return trouble{err: syscall.ENETUNREACH}
	case wire.CodeProtocolUnreachable:
		return trouble{err: syscall.ENOPROTOOPT, hard: true}
	case wire.CodePortUnreachable:
		return trouble{err: syscall.ECONNREFUSED, hard: true}
	case wire.CodeFragmentationNeeded:
		return trouble{err: syscall.EMSGSIZE, mtu: max(m.NextHopMTU(), minMTU)}
	}
	return trouble{err: syscall.EHOSTUNREACH}
}

// reportTrouble tells the socket that sent a packet.
func (s *Stack) reportTrouble(sent wire.IPv4, t trouble, a *arrival) {
	quote, ok := wire.ViewQuote(sent)
	if !ok {
		s.drop(DropMalformed)
		return
	}
	local, remote := netip.AddrPortFrom(sent.Src(), quote.SrcPort()), netip.AddrPortFrom(sent.Dst(), quote.DstPort())
	switch sent.Protocol() {
	case wire.ProtoTCP:
		flow := flowOf(local, remote)
		if c := s.conns[flow]; c != nil {
			c.onTrouble(seq(quote.Seq()), t)
		} else {
			s.passedTCP(flow, a)
		}
	case wire.ProtoUDP:
		if u := lookup(s.udp, local); !s.passedUDP(local.Port(), a) && u != nil && u.remote == remote && t.hard {
			u.receiver.Refused(t.err)
		}
	}
}
