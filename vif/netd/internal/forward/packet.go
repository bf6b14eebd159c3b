package forward

import (
	"net/netip"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

// A packet is the decoded header of an IPv4 or IPv6 packet.
type packet struct {
	src, dst netip.Addr
	proto    wire.Protocol
	// length is what the header claims. transport is what is there, after any fragment header.
	length    int
	transport []byte
	fragment  wire.Fragment
	// extended says that there are IPv4 options, or IPv6 extension headers besides that of a fragment.
	extended bool
}

func (p *packet) isFragment() bool { return p.fragment.More || p.fragment.Offset != 0 }

// read decodes the start of a packet, which must be in private memory.
func (p *packet) read(t wire.EtherType, b []byte) counter {
	switch t {
	case wire.TypeIPv4:
		ip, ok := wire.ViewIPv4(b)
		if !ok {
			return dropMalformed
		}
		p.src, p.dst, p.proto, p.length, p.transport = ip.Src(), ip.Dst(), ip.Protocol(), ip.TotalLen(), ip.Payload()
		p.fragment = wire.Fragment{ID: uint32(ip.ID()), Offset: ip.FragmentOffset(), More: ip.MoreFragments()}
		p.extended = ip.HeaderLen() != wire.IPv4Len
		if p.extended && !ip.OptionsOK() {
			return dropForbidden // It is refused here, because reassembly would hide a source route from the receiving program.
		}
	case wire.TypeIPv6:
		ip, ok := wire.ViewIPv6(b)
		if !ok {
			return dropMalformed
		}
		chain, ok := ip.Walk()
		p.src, p.dst, p.length = ip.Src(), ip.Dst(), ip.TotalLen()
		if !ok {
			return dropForbidden
		}
		p.proto, p.transport, p.fragment = chain.Protocol, ip.Payload()[chain.Start-wire.IPv6Len:], chain.Fragment
		p.extended = chain.Start != headerLen(p.src, p.isFragment())
	default:
		return dropForbidden
	}
	return forward
}

// readFrame is read for a frame that netd has made or checked.
func (p *packet) readFrame(frame wire.Ethernet) bool {
	return p.read(frame.Type(), frame.Payload()) == forward
}

// headerLen is the length of a plain header for the family of addr.
func headerLen(addr netip.Addr, fragment bool) int {
	switch {
	case addr.Is4():
		return wire.IPv4Len
	case fragment:
		return wire.IPv6Len + wire.FragmentLen
	}
	return wire.IPv6Len
}

// transportStart locates the transport header in a frame that is not extended.
func (p *packet) transportStart() int { return nic.HeaderLen + headerLen(p.src, p.isFragment()) }

func (p *packet) etherType() wire.EtherType {
	if p.src.Is4() {
		return wire.TypeIPv4
	}
	return wire.TypeIPv6
}

func (p *packet) ports() (wire.Quote, bool) {
	const quoteLen = 8
	return p.transport, (p.proto == wire.ProtoTCP || p.proto == wire.ProtoUDP) && len(p.transport) >= quoteLen && p.fragment.Offset == 0
}

// icmp returns the message, if it is of the ICMP that belongs to the packet's family.
func (p *packet) icmp() (wire.ICMP, bool) {
	m, ok := wire.ViewICMP(p.transport)
	return m, ok && !p.isFragment() && (p.proto == wire.ProtoICMP && p.src.Is4() || p.proto == wire.ProtoICMPv6 && p.src.Is6())
}
