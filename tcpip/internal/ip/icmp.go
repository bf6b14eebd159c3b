//go:build ignore

package ip

import (
	"net/netip"
	"syscall"
	"time"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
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
	case m.Type() == wire.ICMPEcho:
		s.sendICMP(packet, wire.ICMPEchoReply, 0, m.Rest(), m.Payload())
	case m.IsError():
		s.inputError(packet, troubleOf(m), a)
	default:
		s.drop(DropUnsupported)
	}
}

// sendICMP answers a packet of either family.
func (s *Stack) sendICMP(cause *ipPacket, t wire.ICMPType, code uint8, rest uint32, payload []byte) {
	p, ok := s.replyPath(cause)
	if !ok {
		return
	}
	proto, length := wire.ProtoICMP, wire.ICMPLen+len(payload)
	if p.remote.Is6() {
		proto = wire.ProtoICMPv6
	}
	var m wire.ICMP
	if p.ipLen()+length > s.pathMTU(&p) {
		m = s.startMessage(p, proto, length, false)
	} else {
		m, _ = s.stagePacket(&p, proto, length, nic.Offload{}, nil, false)
	}
	if m == nil {
		s.drop(DropLinkFull)
		return
	}
	if m.Put(t, code, rest, payload); p.remote.Is6() {
		m.SetChecksum6(p.local, p.remote)
	}
	s.sendMessage()
}

// sendError quotes as much as passes every link (RFC 1812 section 4.3.2.3; RFC 4443 section 2.4).
func (s *Stack) sendError(cause *ipPacket, t wire.ICMPType, code uint8, rest uint32) {
	if s.icmpErrors.allows(s.now, icmpErrorInterval, icmpErrorBurst) {
		back := path{remote: cause.src}
		room := min(back.minMTU(), s.link.MTU) - back.ipLen() - wire.ICMPLen
		s.sendICMP(cause, t, code, rest, cause.whole[:min(len(cause.whole), room)])
	}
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

// A quote is what identifies a packet that we sent.
type quote struct {
	local, remote netip.AddrPort
	proto         wire.Protocol
	seq           seq
}

// quoteIn reads the start of a packet of either family.
func quoteIn(b []byte) (sent quote, ok bool) {
	var transport wire.Quote
	var src, dst netip.Addr
	if header, is4 := wire.ViewIPv4(b); is4 {
		src, dst, sent.proto = header.Src(), header.Dst(), header.Protocol()
		transport, ok = wire.ViewQuote(header)
	} else if header, is6 := wire.ViewIPv6(b); is6 {
		src, dst = header.Src(), header.Dst()
		transport, sent.proto, ok = wire.ViewQuote6(header)
	}
	if ok {
		sent.local, sent.remote = netip.AddrPortFrom(src, transport.SrcPort()), netip.AddrPortFrom(dst, transport.DstPort())
		sent.seq = seq(transport.Seq())
	}
	return sent, ok
}

func (s *Stack) inputError(packet *ipPacket, t trouble, a *arrival) {
	if sent, ok := quoteIn(wire.ICMP(packet.payload).Payload()); ok && sent.local.Addr().Is4() == packet.dst.Is4() {
		s.reportTrouble(sent, t, a)
	} else {
		s.drop(DropMalformed)
	}
}

// reportTrouble tells the socket that sent a packet.
func (s *Stack) reportTrouble(sent quote, t trouble, a *arrival) {
	switch sent.proto {
	case wire.ProtoTCP:
		flow := flowOf(sent.local, sent.remote)
		if c := s.find(&flow); c != nil {
			c.onTrouble(sent.seq, t)
		} else {
			s.passedTCP(flow, a)
		}
	case wire.ProtoUDP:
		switch u := lookup(s.udp, sent.local); {
		case s.passedUDP(sent.local.Port(), a) || u == nil || !u.hearsFrom(sent.remote):
		case t.mtu != 0:
			s.lowerPathMTU(sent.remote.Addr(), t.mtu)
		case u.remote.IsValid() && t.hard:
			u.receiver.Refused(t.err)
		}
	}
}
