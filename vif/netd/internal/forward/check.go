package forward

import (
	"net/netip"

	"github.com/duet/duet/fetchcache"
	"github.com/duet/duet/internal/wire"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/vif/netd/internal/portmap"
)

const (
	transportStart = nic.HeaderLen + wire.IPv4Len
	// maxHeaders is the longest run of headers that passes.
	maxHeaders = transportStart + 60

	ttlOffset, ipChecksumOffset = 8, 10
)

// checked is an application's IPv4 frame and what its headers were found to
// say. Nothing here comes from the offsets in its descriptor.
type checked struct {
	frame fetchcache.Memory
	ip    wire.IPv4 // a private copy, cut short after the headers

	payloadStart   int
	checksumOffset int // zero for ICMP, which the application sums itself
	segmentSize    int

	handedBack  bool
	nextHolders portmap.Holders
	secondRound bool // of the holders, from the first
}

func (f *Forwarder) isOurs(addr netip.Addr) bool {
	return addr == f.config.Addr.Addr() || len(f.dedicated) > 0 && f.dedicated[addr] != nil
}

// isHost rules out multicast and broadcast, the subnet's own included.
func (f *Forwarder) isHost(addr netip.Addr) bool {
	return wire.IsUnicast(addr) && !wire.IsBroadcastOf(f.config.Addr, addr)
}

// check admits only what an honest stack sends. So it needs no rule against
// VLAN tags, IPv6 router messages, source routes or overlapping fragments:
// other frame types, IP options and fragments are refused altogether.
func (f *Forwarder) check(app *App, header wire.Ethernet, p *checked) counter {
	if header.Type() != wire.TypeIPv4 {
		return dropForbidden
	}
	var ok bool
	if p.ip, ok = wire.ViewIPv4(header.Payload()); !ok || nic.HeaderLen+p.ip.TotalLen() != p.frame.Len() {
		return dropMalformed
	}
	dst := p.ip.Dst()
	if p.ip.HeaderLen() != wire.IPv4Len || p.ip.IsFragment() || wire.IsGroup(header.Dst()) || !f.isHost(dst) {
		return dropForbidden
	}
	if verdict := checkTransport(app, p); verdict != forward {
		return verdict
	}
	if p.handedBack = header.Dst() == wire.HandBack; p.handedBack {
		return f.checkHandBack(app, p)
	}
	ports := wire.Quote(p.ip.Payload())
	if p.ip.Src() != app.Addr || !app.dedicated && f.ports.Holders(p.ip.Protocol(), ports.SrcPort()).From(app.Slot) == 0 || !f.current(app) {
		return dropSpoofed
	}
	return forward
}

func checkTransport(app *App, p *checked) counter {
	transport := p.ip.Payload()
	switch p.ip.Protocol() {
	case wire.ProtoTCP:
		tcp, ok := wire.ViewTCP(transport)
		if !ok {
			return dropMalformed
		}
		p.payloadStart, p.checksumOffset = transportStart+tcp.HeaderLen(), wire.TCPChecksumOffset
	case wire.ProtoUDP:
		if len(transport) < wire.UDPLen || wire.UDP(transport).Length() != p.frame.Len()-transportStart {
			return dropMalformed
		}
		p.payloadStart, p.checksumOffset = transportStart+wire.UDPLen, wire.UDPChecksumOffset
	case wire.ProtoICMP:
		// ICMP speaks for a whole address. Redirects and router advertisements speak for a network.
		m, ok := wire.ViewICMP(transport)
		if !ok || !app.dedicated || m.Type() != wire.ICMPEchoReply && !isRefusal(m, app.Addr) {
			return dropForbidden
		}
	default:
		return dropForbidden
	}
	return forward
}

// isRefusal reports whether m says that a packet to addr found nobody there.
func isRefusal(m wire.ICMP, addr netip.Addr) bool {
	quoted := wire.IPv4(m.Payload())
	return m.Type() == wire.ICMPUnreachable && (m.Code() == wire.CodePortUnreachable || m.Code() == wire.CodeProtocolUnreachable) &&
		len(quoted) >= wire.IPv4Len && quoted.Dst() == addr
}

// checkHandBack admits a frame for one of the application's ports that it has
// no socket for. It goes to the port's earlier holder, a process of the same
// user, or else draws a refusal from that port.
func (f *Forwarder) checkHandBack(app *App, p *checked) counter {
	if app.dedicated || p.ip.Dst() != app.Addr {
		return dropSpoofed
	}
	all := f.ports.Holders(p.ip.Protocol(), wire.Quote(p.ip.Payload()).DstPort())
	holders := all.From(app.Slot)
	if holders == 0 || !f.current(app) {
		return dropSpoofed
	}
	// A SYN may have waited in a ring while the port was taken over and the old
	// listener closed. It gets one more round, marked by a TTL of zero.
	if p.nextHolders = holders.Rest(); p.nextHolders == 0 && holders != all && p.ip[ttlOffset] != 0 &&
		p.ip.Protocol() == wire.ProtoTCP && wire.TCP(p.ip.Payload()).Flags()&(wire.SYN|wire.ACK|wire.RST) == wire.SYN {
		p.nextHolders, p.secondRound = all, true
	}
	return forward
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
	if p.ip.Protocol() != wire.ProtoTCP || wire.TCP(p.ip.Payload()).Flags().Has(wire.SYN|wire.RST) ||
		segmentSize < nic.MinSegmentSize || p.payloadStart+segmentSize > longest || payload > segmentSize*nic.MaxSegments {
		return dropSegmentation
	}
	p.segmentSize = segmentSize
	return forward
}
