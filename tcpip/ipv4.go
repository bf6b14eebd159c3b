package tcpip

import (
	"time"

	"github.com/duet/duet/internal/wire"
	"github.com/duet/duet/nic"
)

// minMTU is the packet that every host must take (RFC 791 section 3.1).
const minMTU = 576

// transportStart is where TCP, UDP or ICMP begins in the frames that we send.
const transportStart = nic.HeaderLen + wire.IPv4Len

func (s *Stack) inputIPv4(b []byte, a *arrival) {
	packet, ok := wire.ViewIPv4(b)
	switch {
	case !ok || packet.TotalLen() > len(packet):
		s.drop(DropMalformed)
	case !packet.ChecksumOK():
		s.drop(DropChecksum)
	case !s.owns(packet.Dst()):
		s.drop(DropNotForUs)
	case !a.looped && !a.passed && s.config.Sharing == Alone && s.owns(packet.Src()):
		s.drop(DropMalformed) // only a forger sends from our address
	case !packet.OptionsOK():
		s.drop(DropUnsupported)
	case packet.IsFragment():
		if whole := s.fragments.Add(a.Data, packet, time.Duration(s.now)); whole != nil {
			s.inputFrame(arrival{Frame: nic.Frame{Data: whole}})
		}
	case packet.Protocol() == wire.ProtoTCP:
		s.inputTCP(packet, a)
	case packet.Protocol() == wire.ProtoUDP:
		s.inputUDP(packet, a)
	case packet.Protocol() == wire.ProtoICMP:
		s.inputICMP(packet, a)
	default:
		s.drop(DropUnsupported)
		s.sendUnreachable(packet, wire.CodeProtocolUnreachable)
	}
}

// checksumOK checks a TCP segment or UDP datagram whose checksum field holds field.
func (a *arrival) checksumOK(packet wire.IPv4, transport []byte, field uint16) bool {
	if a.Checksum == nic.ChecksumGood {
		return true
	}
	pseudo := wire.PseudoSum(packet.Src(), packet.Dst(), packet.Protocol(), len(transport))
	return a.Checksum == nic.ChecksumMaybeUnfinished && field == pseudo || wire.Sum(transport, pseudo) == 0xffff
}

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
	size, to := transportStart+length, s.link.MAC
	if hop := s.nextHop(p); hop == nil {
		frame, offloaded = s.looped.stage(size), true
	} else if hop.use(); !hop.resolved {
		frame = hop.park(size)
	} else if len(tail) > 0 && s.gatherer != nil {
		frame, to, offloaded = s.gatherer.StageHead(size-len(tail), tail, offload), hop.mac, true
	} else {
		if offloaded = s.link.Checksum; !offloaded {
			offload = nic.Offload{}
		}
		frame, to = s.stageFrame(size, offload), hop.mac
	}
	if frame == nil {
		return nil, false
	}
	frame.Put(to, s.link.MAC, wire.TypeIPv4)
	wire.IPv4(frame.Payload()).Put(p.local, p.remote, proto, wire.IPv4Len+length)
	if markable {
		wire.IPv4(frame.Payload()).SetECNCapable()
	}
	return frame[transportStart:], offloaded
}

// replyPath returns the way back to the sender of a packet.
func (s *Stack) replyPath(packet wire.IPv4) (path, bool) {
	p, err := s.route(packet.Dst(), packet.Src())
	if err != nil {
		s.drop(DropNoRoute)
	}
	return p, err == nil
}
