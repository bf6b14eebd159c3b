package tcpip

import (
	"time"

	"github.com/duet/duet/internal/wire"
	"github.com/duet/duet/nic"
)

// minMTU is the packet that every host must take (RFC 791 section 3.1).
const minMTU = 576

// minMTU6 is the packet that every link must carry (RFC 8200 section 5).
const minMTU6 = 1280

// transportStart is where TCP, UDP or ICMP begins in the IPv4 frames that we send.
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
	default:
		p := ipPacket{src: packet.Src(), dst: packet.Dst(), whole: packet[:packet.TotalLen()], payload: packet.Payload(), proto: packet.Protocol(), congested: packet.Congested()}
		switch p.proto {
		case wire.ProtoTCP:
			s.inputTCP(&p, a)
		case wire.ProtoUDP:
			s.inputUDP(&p, a)
		case wire.ProtoICMP:
			s.inputICMP(&p, a)
		default:
			s.drop(DropUnsupported)
			s.sendUnreachable(&p, wire.CodeProtocolUnreachable)
		}
	}
}
