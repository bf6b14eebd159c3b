package ip

import (
	"slices"
	"time"

	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/drop"
)

func (l *Layer) inputIPv6(frame wire.Ethernet, p *Packet) (forTransport bool) {
	header, ok := wire.ViewIPv6(frame.Payload())
	if !ok || header.TotalLen() > len(header) {
		l.drops.Add(drop.Malformed)
		return false
	}
	p.Src, p.Dst, p.Proto, p.Congested = header.Src(), header.Dst(), header.NextHeader(), header.Congested()
	p.Whole, p.Payload, p.ToGroup, p.ToAdopted = header[:header.TotalLen()], header.Payload(), false, false
	if !l.Addrs.Owns(p.Dst) {
		l.classifyForeign(p)
	}
	switch {
	case !p.ToGroup && wire.IsGroup(frame.Dst()), p.ToGroup && (!l.Addrs.IsGroup(p.Dst) || !l.runsIPv6()):
		l.drops.Add(drop.NotForUs)
	// A mapped source would pass for an IPv4 peer. RFC 4291 section 2.7 rules out the rest.
	case p.Src.Is4In6() || p.Src.IsMulticast() || p.Src.IsLoopback() || l.isForged(p) && !mayBeClaim(p):
		l.drops.Add(drop.Malformed)
	case p.Proto == wire.ProtoTCP && !p.ToGroup:
		return true
	case p.Dst.IsInterfaceLocalMulticast() && !p.Looped && !p.Passed:
		l.drops.Add(drop.NotForUs)
	default:
		return l.inputExtended(frame, p)
	}
	return false
}

// mayBeClaim reports whether p may be from another host that has an address of ours. Such a
// message has that address as its source, and a sibling may still be checking it for duplicates.
func mayBeClaim(p *Packet) bool {
	m, ok := wire.ViewICMP(p.Payload)
	return ok && p.Proto == wire.ProtoICMPv6 && m.Type() == wire.NeighbourAdvertisement
}

func (l *Layer) runsIPv6() bool {
	return slices.ContainsFunc(l.Addrs.all, address.is6) || l.Adopted.source6().IsValid()
}

// inputExtended takes a packet that may have extension headers.
func (l *Layer) inputExtended(frame wire.Ethernet, p *Packet) (forTransport bool) {
	chain, ok := wire.IPv6(p.Whole).Walk()
	p.Proto, p.Payload = chain.Protocol, p.Whole[chain.Start:]
	switch {
	case !ok:
		l.drops.Add(drop.Malformed)
		l.sendProblem(p, chain.Problem)
	case chain.Fragment.More && len(p.Payload)%8 != 0: // RFC 8200 section 4.5
		const payloadLengthAt = 4
		l.drops.Add(drop.Fragment)
		l.sendProblem(p, wire.Problem{Code: wire.CodeBadField, Pointer: payloadLengthAt})
	case chain.IsFragment():
		return l.inputReassembled(l.fragments.table.Add6(frame, p.Whole, chain, time.Duration(l.clock.Now())), p)
	case p.Proto == wire.ProtoUDP, p.Proto == wire.ProtoTCP && !p.ToGroup:
		return true
	case p.Proto == wire.ProtoICMPv6:
		l.inputICMPv6(p, &chain)
	case p.ToGroup || p.Proto == wire.ProtoNone:
		l.drops.Add(drop.NotForUs)
	default:
		l.drops.Add(drop.Unsupported)
		l.sendProblem(p, wire.Problem{Code: wire.CodeUnknownHeader, Pointer: chain.NamedAt})
	}
	return false
}
