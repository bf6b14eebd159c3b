//go:build ignore

package ip

import (
	"time"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

// minMTU is the packet that every host must take (RFC 791 section 3.1).
const minMTU = 576

// transportStart is where TCP, UDP or ICMP begins in the IPv4 frames that we send.
const transportStart = nic.HeaderLen + wire.IPv4Len

func (s *Stack) inputIPv4(frame wire.Ethernet, a *arrival) {
	header, ok := wire.ViewIPv4(frame.Payload())
	if !ok || header.TotalLen() > len(header) {
		s.drop(DropMalformed)
		return
	}
	var p ipPacket // filled in place, which is quicker than a literal
	p.src, p.dst, p.proto, p.congested = header.Src(), header.Dst(), header.Protocol(), header.Congested()
	p.whole, p.payload = header[:header.TotalLen()], header.Payload()
	if !s.owns(p.dst) {
		p.toAdopted = s.concernsAdopted(&p)
		p.toGroup = !p.toAdopted
	}
	switch {
	case !header.ChecksumOK():
		s.drop(DropChecksum)
	case !p.toGroup && wire.IsGroup(frame.Dst()) && !mayBeDHCP(&p): // RFC 1122 section 3.3.6
		s.drop(DropNotForUs)
	case p.toGroup && !s.isGroup(p.dst) && (!mayBeDHCP(&p) || header.IsFragment()):
		s.drop(DropNotForUs)
	case s.isForged(&p, a):
		s.drop(DropMalformed)
	case header.HeaderLen() > wire.IPv4Len && !header.OptionsOK():
		s.refuseOptions(&p)
	case header.IsFragment():
		s.inputReassembled(s.fragments.Add(frame, header, time.Duration(s.now)))
	case p.proto == wire.ProtoTCP && !p.toGroup:
		s.inputTCP(&p, a)
	case p.proto == wire.ProtoUDP:
		s.inputUDP(&p, a)
	case p.proto == wire.ProtoIGMP:
		s.inputIGMP(&p, a)
	case p.toGroup:
		s.drop(DropNotForUs)
	case p.proto == wire.ProtoICMP:
		s.inputICMP(&p, a)
	default:
		s.drop(DropUnsupported)
		s.sendError(&p, wire.ICMPUnreachable, wire.CodeProtocolUnreachable, 0)
	}
}

// refuseOptions tells the sender of a malformed one, where RFC 1122 section 3.2.2 allows an error.
func (s *Stack) refuseOptions(p *ipPacket) {
	s.drop(DropUnsupported)
	header := wire.IPv4(p.whole)
	m, isICMP := wire.ViewICMP(p.payload)
	isError := p.proto == wire.ProtoICMP && (!isICMP || m.IsError())
	if _, at := header.CheckOptions(); at != 0 && !p.toGroup && !isError && header.FragmentOffset() == 0 {
		s.sendError(p, wire.ICMPParameterProblem, 0, uint32(at)<<24)
	}
}
