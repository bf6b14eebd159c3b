//go:build ignore

package ip

import (
	"slices"
	"time"

	"github.com/duet/duet/nic/wire"
)

// minMTU6 is the packet that every link must carry (RFC 8200 section 5).
const minMTU6 = 1280

func (s *Stack) inputIPv6(frame wire.Ethernet, a *arrival) {
	header, ok := wire.ViewIPv6(frame.Payload())
	if !ok || header.TotalLen() > len(header) {
		s.drop(DropMalformed)
		return
	}
	var p ipPacket
	p.src, p.dst, p.proto, p.congested = header.Src(), header.Dst(), header.NextHeader(), header.Congested()
	p.whole, p.payload = header[:header.TotalLen()], header.Payload()
	if !s.owns(p.dst) {
		p.toAdopted = s.concernsAdopted(&p)
		p.toGroup = !p.toAdopted
	}
	switch {
	case !p.toGroup && wire.IsGroup(frame.Dst()), p.toGroup && (!s.isGroup(p.dst) || !s.runsIPv6()):
		s.drop(DropNotForUs)
	// A mapped source would pass for an IPv4 peer. RFC 4291 section 2.7 rules out the rest.
	case p.src.Is4In6() || p.src.IsMulticast() || p.src.IsLoopback() || s.isForged(&p, a) && !mayBeClaim(&p):
		s.drop(DropMalformed)
	case p.proto == wire.ProtoTCP && !p.toGroup:
		s.inputTCP(&p, a)
	case p.dst.IsInterfaceLocalMulticast() && !a.looped && !a.passed:
		s.drop(DropNotForUs)
	default:
		s.inputExtended(frame, &p, a)
	}
}

// mayBeClaim is true of a duplicate's answer, which comes from an address that a sibling may still be checking.
func mayBeClaim(p *ipPacket) bool {
	m, ok := wire.ViewICMP(p.payload)
	return ok && p.proto == wire.ProtoICMPv6 && m.Type() == wire.NeighbourAdvertisement
}

func (s *Stack) runsIPv6() bool {
	return slices.ContainsFunc(s.net.addrs, address.is6) || s.adoption.source6().IsValid()
}

// inputExtended takes a packet that may have extension headers.
func (s *Stack) inputExtended(frame wire.Ethernet, p *ipPacket, a *arrival) {
	chain, ok := wire.IPv6(p.whole).Walk()
	p.proto, p.payload = chain.Protocol, p.whole[chain.Start:]
	switch {
	case !ok:
		s.drop(DropMalformed)
		s.sendProblem(p, chain.Problem)
	case chain.Fragment.More && len(p.payload)%8 != 0: // RFC 8200 section 4.5
		const payloadLengthAt = 4
		s.drop(DropFragment)
		s.sendProblem(p, wire.Problem{Code: wire.CodeBadField, Pointer: payloadLengthAt})
	case chain.IsFragment():
		s.inputReassembled(s.fragments.Add6(frame, p.whole, chain, time.Duration(s.now)))
	case p.proto == wire.ProtoUDP:
		s.inputUDP(p, a)
	case p.proto == wire.ProtoICMPv6:
		s.inputICMPv6(p, &chain, a)
	case p.toGroup || p.proto == wire.ProtoNone:
		s.drop(DropNotForUs)
	case p.proto == wire.ProtoTCP:
		s.inputTCP(p, a)
	default:
		s.drop(DropUnsupported)
		s.sendProblem(p, wire.Problem{Code: wire.CodeUnknownHeader, Pointer: chain.NamedAt})
	}
}
