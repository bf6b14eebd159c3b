package forward

import (
	"github.com/duet/duet/fetchcache"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/vif/netd/internal/portmap"
)

const (
	// maxHeaders is the greatest length of the headers of a frame that a program may send.
	maxHeaders = nic.HeaderLen + wire.IPv6Len + 60

	// firstUserPort keeps a dedicated address, which has every port, from posing as a DHCP server or a router.
	firstUserPort = 1024
)

// checked is a program's IP frame and what its headers were found to
// say. Nothing here comes from the offsets in its descriptor.
type checked struct {
	frame  fetchcache.Memory
	header wire.Ethernet // This is a private copy, which ends after the headers.
	packet               // It is decoded from header.

	payloadStart   int
	checksumOffset int // It is zero for ICMP and fragments, whose checksums the program computes.
	segmentSize    int

	handedBack  bool
	nextHolders portmap.Holders
	secondRound bool // The frame goes round the port's holders again, from the first.
}

// check admits only the kinds of frame that Duet's stack sends. It refuses all other frame types, IP options and
// extension headers, and all fragments but UDP's. So it needs no separate rule against VLAN tags, source routes, or
// router messages behind extension headers.
func (f *Forwarder) check(app *App, p *checked) counter {
	if p.extended {
		return dropForbidden
	}
	if verdict := f.checkDestination(app, p); verdict != forward {
		return verdict
	}
	if verdict := checkTransport(app, p); verdict != forward {
		return verdict
	}
	p.handedBack = p.header.Dst() == wire.HandBack
	if p.handedBack {
		return f.checkHandBack(app, p)
	}
	// A later fragment has no ports. It must follow a first one that passed here.
	if !f.mayUse(app, p.src) || !app.isDedicated() && p.fragment.Offset == 0 &&
		f.ports.Holders(p.proto, wire.Quote(p.transport).SrcPort()).From(app.Slot) == 0 || !f.current(app) {
		return dropSpoofed
	}
	return forward
}

func (f *Forwarder) checkDestination(app *App, p *checked) counter {
	if !f.isGroup(p.dst) {
		if !wire.IsUnicast(p.dst) || wire.IsGroup(p.header.Dst()) {
			return dropForbidden
		}
		return forward
	}
	ports, ok := p.ports()
	if p.proto != wire.ProtoUDP || p.header.Dst() != wire.GroupMAC(p.dst) || ok && app.isDedicated() && ports.SrcPort() < firstUserPort {
		return dropForbidden
	}
	return forward
}

func checkTransport(app *App, p *checked) counter {
	start := p.transportStart()
	switch {
	case p.isFragment():
		if p.proto != wire.ProtoUDP || p.header.Dst() == wire.HandBack {
			return dropForbidden
		}
		if p.fragment.Offset == 0 && len(p.transport) < wire.UDPLen {
			return dropMalformed
		}
	case p.proto == wire.ProtoTCP:
		tcp, ok := wire.ViewTCP(p.transport)
		if !ok {
			return dropMalformed
		}
		p.payloadStart, p.checksumOffset = start+tcp.HeaderLen(), wire.TCPChecksumOffset
	case p.proto == wire.ProtoUDP:
		if len(p.transport) < wire.UDPLen || wire.UDP(p.transport).Length() != p.frame.Len()-start {
			return dropMalformed
		}
		p.payloadStart, p.checksumOffset = start+wire.UDPLen, wire.UDPChecksumOffset
	case !app.isDedicated() || !p.isOwnICMP():
		return dropForbidden // ICMP concerns a whole address, so only its sole owner may send any.
	}
	return forward
}

// isOwnICMP reports whether p is an echo reply, or says that a port or protocol of its own source address is
// unreachable. Other messages, such as redirects and router advertisements, could affect other machines.
func (p *packet) isOwnICMP() bool {
	m, ok := p.icmp()
	switch {
	case !ok:
		return false
	case p.src.Is4():
		quoted := wire.IPv4(m.Payload())
		return m.Type() == wire.ICMPEchoReply ||
			m.Type() == wire.ICMPUnreachable && (m.Code() == wire.CodePortUnreachable || m.Code() == wire.CodeProtocolUnreachable) &&
				len(quoted) >= wire.IPv4Len && quoted.Dst() == p.src
	}
	quoted := wire.IPv6(m.Payload())
	return m.Type() == wire.ICMPv6EchoReply ||
		(m.Type() == wire.ICMPv6Unreachable && m.Code() == wire.Code6PortUnreachable || m.Type() == wire.ICMPv6ParameterProblem) &&
			len(quoted) >= wire.IPv6Len && quoted.Dst() == p.src
}

// checkHandBack admits a frame that a program returns because it holds the port but has no socket for it. The frame
// goes to the port's next holder, which is a process of the same user. If there is none, netd answers that the port is
// closed.
func (f *Forwarder) checkHandBack(app *App, p *checked) counter {
	if app.isDedicated() || !f.isShared(p.dst) {
		return dropSpoofed
	}
	all := f.ports.Holders(p.proto, wire.Quote(p.transport).DstPort())
	holders := all.From(app.Slot)
	if holders == 0 || !f.current(app) {
		return dropSpoofed
	}
	// A SYN may have waited in a ring while the port was taken over and the old listener was closed. It is offered to
	// all the holders once more, and a TTL of zero marks that second round.
	p.nextHolders = holders.Rest()
	if p.nextHolders == 0 && holders != all && p.hopsLeft() != 0 &&
		p.proto == wire.ProtoTCP && wire.TCP(p.transport).Flags()&(wire.SYN|wire.ACK|wire.RST) == wire.SYN {
		p.nextHolders, p.secondRound = all, true
	}
	return forward
}

func (p *checked) hopsLeft() uint8 {
	const ttlOffset = 8
	if p.src.Is4() {
		return p.header.Payload()[ttlOffset]
	}
	return wire.IPv6(p.header.Payload()).HopLimit()
}

// checkSize makes sure that what reaches the wire fits it, in a bounded number of frames.
func (f *Forwarder) checkSize(p *checked, segmentSize int) counter {
	longest, payload := nic.HeaderLen+f.info.MTU, p.frame.Len()-p.payloadStart
	if segmentSize == 0 || payload <= segmentSize {
		if p.frame.Len() > longest {
			return dropSegmentation
		}
		return forward
	}
	if p.proto != wire.ProtoTCP || wire.TCP(p.transport).Flags().Has(wire.SYN|wire.RST) ||
		segmentSize < nic.MinSegmentSize || p.payloadStart+segmentSize > longest || payload > segmentSize*nic.MaxSegments {
		return dropSegmentation
	}
	p.segmentSize = segmentSize
	return forward
}
