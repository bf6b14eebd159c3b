package ip

import (
	"time"

	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/drop"
)

// DHCPPort is that of a DHCP client, which gets its replies before it has an address.
const DHCPPort = 68

func mayBeDHCP(p *Packet) bool {
	return p.Proto == wire.ProtoUDP && len(p.Payload) >= wire.UDPLen && wire.UDP(p.Payload).DstPort() == DHCPPort
}

func (l *Layer) inputIPv4(frame wire.Ethernet, p *Packet) (forTransport bool) {
	header, ok := wire.ViewIPv4(frame.Payload())
	if !ok || header.TotalLen() > len(header) {
		l.drops.Add(drop.Malformed)
		return false
	}
	p.Src, p.Dst, p.Proto, p.Congested = header.Src(), header.Dst(), header.Protocol(), header.Congested()
	p.Whole, p.Payload, p.ToGroup, p.ToAdopted = header[:header.TotalLen()], header.Payload(), false, false
	if !l.Addrs.Owns(p.Dst) {
		l.classifyForeign(p)
	}
	switch {
	case !header.ChecksumOK():
		l.drops.Add(drop.Checksum)
	case !p.ToGroup && wire.IsGroup(frame.Dst()) && !mayBeDHCP(p): // RFC 1122 section 3.3.6
		l.drops.Add(drop.NotForUs)
	case p.ToGroup && !l.Addrs.IsGroup(p.Dst) && (!mayBeDHCP(p) || header.IsFragment()):
		l.drops.Add(drop.NotForUs)
	case l.isForged(p):
		l.drops.Add(drop.Malformed)
	case header.HeaderLen() > wire.IPv4Len && !header.OptionsOK():
		l.refuseOptions(p)
	case header.IsFragment():
		return l.inputReassembled(l.fragments.table.Add(frame, header, time.Duration(l.clock.Now())), p)
	case p.Proto == wire.ProtoTCP && !p.ToGroup, p.Proto == wire.ProtoUDP:
		return true
	case p.Proto == wire.ProtoIGMP:
		l.Groups.inputIGMP(p)
	case p.ToGroup:
		l.drops.Add(drop.NotForUs)
	case p.Proto == wire.ProtoICMP:
		l.inputICMP(p)
	default:
		l.drops.Add(drop.Unsupported)
		l.sendError(p, wire.ICMPUnreachable, wire.CodeProtocolUnreachable, 0)
	}
	return false
}

// refuseOptions drops a packet for its options. If one is malformed it tells the sender, where RFC 1122 section 3.2.2 allows an error.
func (l *Layer) refuseOptions(p *Packet) {
	l.drops.Add(drop.Unsupported)
	header := wire.IPv4(p.Whole)
	m, isICMP := wire.ViewICMP(p.Payload)
	isError := p.Proto == wire.ProtoICMP && (!isICMP || m.IsError())
	if _, at := header.CheckOptions(); at != 0 && !p.ToGroup && !isError && header.FragmentOffset() == 0 {
		l.sendError(p, wire.ICMPParameterProblem, 0, uint32(at)<<24)
	}
}
