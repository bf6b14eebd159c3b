//go:build ignore

package ip

import (
	"net/netip"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

// An ipPacket is a received packet of either family whose IP headers have passed their checks.
type ipPacket struct {
	src, dst  netip.Addr
	whole     []byte // from the IP header on, without link padding
	payload   []byte // after any options and extension headers
	proto     wire.Protocol
	congested bool // a router has marked it
	toGroup   bool // dst is not one of our addresses
	toAdopted bool // dst is ours only for the sake of adopted connections
}

// isForged reports whether a packet from the link claims an address that only this stack sends from.
func (s *Stack) isForged(packet *ipPacket, a *arrival) bool {
	return !a.looped && !a.passed && s.server == nil && s.owns(packet.src)
}

// checksumOK checks a TCP segment or UDP datagram whose checksum field holds field.
func (a *arrival) checksumOK(packet *ipPacket, transport []byte, field uint16) bool {
	if a.Checksum == nic.ChecksumGood {
		return true
	}
	pseudo := wire.PseudoSum(packet.src, packet.dst, packet.proto, len(transport))
	return a.Checksum == nic.ChecksumMaybeUnfinished && field == pseudo || wire.Sum(transport, pseudo) == 0xffff
}

// ipLen returns the length of the IP header that we send on the path.
func (p *path) ipLen() int {
	if p.remote.Is4() {
		return wire.IPv4Len
	}
	return wire.IPv6Len
}

// transportStart returns where TCP, UDP or ICMP begins in the frames that we send on the path.
func (p *path) transportStart() int { return nic.HeaderLen + p.ipLen() }

// tcpOverhead returns what a packet holds beside the bytes that an MSS counts.
func (p *path) tcpOverhead() int { return p.ipLen() + wire.TCPLen }

// minMTU returns the packet that is taken to pass, whatever a router says.
func (p *path) minMTU() int {
	if p.remote.Is4() {
		return minMTU
	}
	return minMTU6
}

// defaultMSS is that of a peer which names none (RFC 9293 section 3.7.1).
func (p *path) defaultMSS() uint16 { return uint16(p.minMTU() - p.tcpOverhead()) }

// linkMTU returns the largest packet that may start on the path.
func (s *Stack) linkMTU(p *path) int {
	told := s.advertisedMTU
	if p.remote.Is4() {
		told = s.leasedMTU
	}
	if told == 0 {
		return s.link.MTU
	}
	return min(s.link.MTU, told)
}

// SetLeasedMTU limits IPv4 packets to what a DHCP server has said. Zero, or any size that is too small, lifts the limit.
func (s *Stack) SetLeasedMTU(mtu int) {
	s.leasedMTU = mtu
	if mtu < minMTU {
		s.leasedMTU = 0
	}
}

// linkMSS returns the MSS that fills such a packet.
func (s *Stack) linkMSS(p *path) int { return s.linkMTU(p) - p.tcpOverhead() }

// segments reports whether a packet on the path may exceed the MTU just now.
func (s *Stack) segments(p *path) bool {
	return p.hop == nil || s.link.Segmentation && s.nextHop(p).resolved
}

// stagePacket starts a packet and returns the room for its payload, or nil if
// the link is full. The link is asked for the offload if it has it, and
// offloaded says whether the caller is spared the checksum.
// If the link takes tail, the end of a super-frame, from where it is, the room leaves it out.
func (s *Stack) stagePacket(p *path, proto wire.Protocol, length int, offload nic.Offload, tail []byte, markable bool) (payload []byte, offloaded bool) {
	var frame wire.Ethernet
	size, to := p.transportStart()+length, s.link.MAC
	if hop := s.nextHop(p); hop == nil {
		frame, offloaded = s.looped.stage(size), true
	} else if hop.use(); !hop.resolved {
		frame = hop.park(size)
	} else if len(tail) > 0 && s.gatherer != nil {
		frame, to, offloaded = s.countSent(s.gatherer.StageHead(size-len(tail), tail, offload), size), hop.mac, true
	} else {
		if offloaded = s.link.Checksum; !offloaded {
			offload = nic.Offload{}
		}
		frame, to = s.stageFrame(size, offload), hop.mac
	}
	if frame == nil {
		return nil, false
	}
	return s.putHeaders(frame, to, p, proto, length, markable), offloaded
}

// putHeaders writes the Ethernet and IP headers, and returns the rest of the frame.
// Packets of one length on one path have the same headers, so a burst may share them.
func (s *Stack) putHeaders(frame wire.Ethernet, to nic.MAC, p *path, proto wire.Protocol, length int, markable bool) (payload []byte) {
	if p.remote.Is4() {
		frame.Put(to, s.link.MAC, wire.TypeIPv4)
		header := wire.IPv4(frame.Payload())
		if header.Put(p.local, p.remote, proto, wire.IPv4Len+length); markable {
			header.SetECNCapable()
		}
		return header[wire.IPv4Len:]
	}
	frame.Put(to, s.link.MAC, wire.TypeIPv6)
	header := wire.IPv6(frame.Payload())
	if header.Put(p.local, p.remote, proto, wire.IPv6Len+length); markable {
		header.SetECNCapable()
	}
	return header[wire.IPv6Len:]
}

// replyPath returns the way back to the sender of a packet.
func (s *Stack) replyPath(packet *ipPacket) (path, bool) {
	local := packet.dst
	if packet.toGroup {
		local = netip.Addr{}
	}
	p, err := s.route(local, packet.src)
	if err != nil {
		s.drop(DropNoRoute)
	}
	return p, err == nil
}
