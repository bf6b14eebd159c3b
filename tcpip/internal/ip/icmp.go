package ip

import (
	"net/netip"
	"syscall"
	"time"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/drop"
)

// ICMP errors are limited to Linux's rate (RFC 1812 section 4.3.2.8).
const (
	errorInterval = time.Millisecond
	// ErrorBurst is how many may be sent at once.
	ErrorBurst = 50
)

// An Error is what became of a packet that we sent.
type Error struct {
	Errno syscall.Errno
	Hard  bool // trying again will not help (RFC 1122 section 4.2.3.9)
	MTU   int  // with EMSGSIZE, the largest packet that would have passed
}

// A Quote identifies that packet.
type Quote struct {
	Local, Remote netip.AddrPort
	Proto         wire.Protocol
	Seq           uint32 // for TCP
}

func (l *Layer) inputICMP(p *Packet) {
	m, ok := wire.ViewICMP(p.Payload)
	switch {
	case !ok:
		l.drops.Add(drop.Malformed)
	case wire.Sum(m, 0) != 0xffff:
		l.drops.Add(drop.Checksum)
	case m.Type() == wire.ICMPEcho:
		l.sendICMP(p, wire.ICMPEchoReply, 0, m.Rest(), m.Payload())
	case m.IsError():
		l.inputError(p, errorOf4(m))
	default:
		l.drops.Add(drop.Unsupported)
	}
}

// sendICMP answers a packet of either family.
func (l *Layer) sendICMP(cause *Packet, t wire.ICMPType, code uint8, rest uint32, payload []byte) {
	if p, ok := l.ReplyPath(cause); ok {
		l.sendICMPOn(p, t, code, rest, payload)
	}
}

// SendEcho stages an echo request, whose identifier and sequence number are the token.
func (l *Layer) SendEcho(remote netip.Addr, token uint32, payload []byte) error {
	p, err := l.Route(netip.Addr{}, remote)
	switch {
	case err != nil:
		return err
	case wire.ICMPLen+len(payload) > p.MaxPayload():
		return syscall.EMSGSIZE
	case remote.Is4():
		l.sendICMPOn(p, wire.ICMPEcho, 0, token, payload)
	default:
		l.sendICMPOn(p, wire.ICMPv6Echo, 0, token, payload)
	}
	return nil
}

func (l *Layer) sendICMPOn(p Path, t wire.ICMPType, code uint8, rest uint32, payload []byte) {
	proto, length := wire.ProtoICMP, wire.ICMPLen+len(payload)
	if p.Remote.Is6() {
		proto = wire.ProtoICMPv6
	}
	var m wire.ICMP
	if length > l.DatagramRoom(&p) {
		m = l.StartMessage(p, proto, length, false)
	} else {
		m, _ = l.Stage(&p, proto, length, nic.Offload{}, nil, false)
	}
	if m == nil {
		l.drops.Add(drop.LinkFull)
		return
	}
	if m.Put(t, code, rest, payload); p.Remote.Is6() {
		m.SetChecksum6(p.Local, p.Remote)
	}
	l.SendMessage()
}

// sendError quotes as much of the cause as passes every link (RFC 1812 section 4.3.2.3; RFC 4443 section 2.4).
func (l *Layer) sendError(cause *Packet, t wire.ICMPType, code uint8, rest uint32) {
	if l.icmpErrors.Allows(l.clock.Now(), errorInterval, ErrorBurst) {
		back := Path{Remote: cause.Src}
		room := min(back.MinRoom(), l.Link.info.MTU-back.HeaderLen()) - wire.ICMPLen
		l.sendICMP(cause, t, code, rest, cause.Whole[:min(len(cause.Whole), room)])
	}
}

// RefusePort tells the sender of a datagram that no socket has its port.
func (l *Layer) RefusePort(p *Packet) {
	if p.Src.Is4() {
		l.sendError(p, wire.ICMPUnreachable, wire.CodePortUnreachable, 0)
	} else {
		l.sendError(p, wire.ICMPv6Unreachable, wire.Code6PortUnreachable, 0)
	}
}

func errorOf4(m wire.ICMP) Error {
	if m.Type() != wire.ICMPUnreachable {
		return Error{Errno: syscall.EHOSTUNREACH}
	}
	switch m.Code() {
	case wire.CodeNetUnreachable:
		return Error{Errno: syscall.ENETUNREACH}
	case wire.CodeProtocolUnreachable:
		return Error{Errno: syscall.ENOPROTOOPT, Hard: true}
	case wire.CodePortUnreachable:
		return Error{Errno: syscall.ECONNREFUSED, Hard: true}
	case wire.CodeFragmentationNeeded:
		return Error{Errno: syscall.EMSGSIZE, MTU: max(m.NextHopMTU(), minMTU4)}
	}
	return Error{Errno: syscall.EHOSTUNREACH}
}

// quoteIn reads the start of a packet of either family.
func quoteIn(b []byte) (sent Quote, ok bool) {
	var transport wire.Quote
	var src, dst netip.Addr
	if header, is4 := wire.ViewIPv4(b); is4 {
		src, dst, sent.Proto = header.Src(), header.Dst(), header.Protocol()
		transport, ok = wire.ViewQuote(header)
	} else if header, is6 := wire.ViewIPv6(b); is6 {
		src, dst = header.Src(), header.Dst()
		transport, sent.Proto, ok = wire.ViewQuote6(header)
	}
	if ok {
		sent.Local, sent.Remote = netip.AddrPortFrom(src, transport.SrcPort()), netip.AddrPortFrom(dst, transport.DstPort())
		sent.Seq = transport.Seq()
	}
	return sent, ok
}

func (l *Layer) inputError(p *Packet, e Error) {
	if sent, ok := quoteIn(wire.ICMP(p.Payload).Payload()); ok && sent.Local.Addr().Is4() == p.Dst.Is4() {
		l.onError(sent, e, p.Arrival)
	} else {
		l.drops.Add(drop.Malformed)
	}
}
