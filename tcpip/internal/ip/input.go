package ip

import (
	"net/netip"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/drop"
	"github.com/duet/duet/tcpip/internal/sibling"
)

// A Packet is a received frame. The caller of [Layer.Input] sets its Arrival, and Input the rest.
type Packet struct {
	sibling.Arrival
	Src, Dst  netip.Addr
	Whole     []byte // from the IP header on, without link padding
	Payload   []byte // after any options and extension headers
	Proto     wire.Protocol
	Congested bool // a router has marked it
	ToGroup   bool // Dst is not one of our addresses
	ToAdopted bool // Dst is ours only for the sake of adopted connections
}

// ChecksumOK checks the TCP segment or UDP datagram in the packet, whose checksum field holds field.
func (p *Packet) ChecksumOK(transport []byte, field uint16) bool {
	if p.Checksum == nic.ChecksumGood {
		return true
	}
	pseudo := wire.PseudoSum(p.Src, p.Dst, p.Proto, len(transport))
	return p.Checksum == nic.ChecksumMaybeUnfinished && field == pseudo || wire.Sum(transport, pseudo) == 0xffff
}

// Input processes a frame. It reports true if that is a TCP segment or UDP datagram for this
// stack, which the caller then takes. If the frame was a last fragment, p is now the whole packet.
func (l *Layer) Input(p *Packet) (forTransport bool) {
	frame, ok := wire.ViewEthernet(p.Data)
	switch {
	case !ok:
		l.drops.Add(drop.Malformed)
	case frame.Type() == wire.TypeARP:
		l.Neighbours.inputARP(frame, &p.Arrival)
	case !l.Link.takes(frame.Dst()):
		l.drops.Add(drop.NotForUs)
	case frame.Type() == wire.TypeIPv4:
		return l.inputIPv4(frame, p)
	case frame.Type() == wire.TypeIPv6:
		return l.inputIPv6(frame, p)
	default:
		l.drops.Add(drop.Unsupported)
	}
	return false
}

// classifyForeign is for a packet whose destination is not an address of ours.
func (l *Layer) classifyForeign(p *Packet) {
	p.ToAdopted = (p.Proto == wire.ProtoTCP || p.Proto == wire.ProtoICMP || p.Proto == wire.ProtoICMPv6) && l.Adopted.onAnySibling(p.Dst)
	p.ToGroup = !p.ToAdopted
}

// isForged reports whether a packet from the link claims an address that only this stack sends from.
func (l *Layer) isForged(p *Packet) bool {
	return !p.Looped && !p.Passed && l.Neighbours.server == nil && l.Addrs.Owns(p.Src)
}

// HandBack returns a packet that the stack has no socket for to the network server, if
// the stack's role does that. It reports false if the caller must refuse the packet itself.
func (l *Layer) HandBack(p *Packet) bool {
	if !l.role.HandsBack() || p.Looped {
		return false
	}
	path := Path{Local: p.Src, Remote: p.Dst}
	frame := l.Link.Stage(path.TransportStart()+len(p.Payload), nic.Offload{})
	if frame == nil {
		l.drops.Add(drop.LinkFull)
		return true
	}
	// The server takes no options or extension headers. It uses the hop limit to tell a packet that has been handed back before.
	copy(l.PutHeaders(frame, wire.HandBack, &path, p.Proto, len(p.Payload), false), p.Payload)
	switch {
	case len(p.Whole) == len(frame.Payload()):
		copy(frame.Payload(), p.Whole[:path.HeaderLen()]) // with its ECN field
	case path.Remote.Is4():
		wire.IPv4(frame.Payload()).SetTTL(wire.IPv4(p.Whole).TTL())
	default:
		wire.IPv6(frame.Payload()).SetHopLimit(wire.IPv6(p.Whole).HopLimit())
	}
	return true
}
