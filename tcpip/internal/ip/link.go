//go:build ignore

package ip

import (
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

func (s *Stack) inputFrame(a arrival) {
	frame, ok := wire.ViewEthernet(a.Data)
	switch {
	case !ok:
		s.drop(DropMalformed)
	case frame.Type() == wire.TypeARP:
		s.inputARP(frame, &a)
	case frame.Dst() != s.link.MAC && !wire.IsGroup(frame.Dst()) && (frame.Dst() != s.otherMAC || s.otherMAC == nic.MAC{}):
		s.drop(DropNotForUs)
	case frame.Type() == wire.TypeIPv4:
		s.inputIPv4(frame, &a)
	case frame.Type() == wire.TypeIPv6:
		s.inputIPv6(frame, &a)
	default:
		s.drop(DropUnsupported)
	}
}

// stageFrame returns room on the link for a frame, or nil if the link is full.
func (s *Stack) stageFrame(size int, offload nic.Offload) wire.Ethernet {
	if s.sink == nil {
		return s.loseFrame(size, DropNoLink)
	}
	return s.countSent(s.sink.Stage(size, offload), size)
}

func (s *Stack) countSent(frame []byte, size int) []byte {
	if frame != nil {
		s.stats.SentFrames++
		s.stats.SentBytes += uint64(size)
	}
	return frame
}

// sendFrame sends a finished packet, or counts it as lost.
func (s *Stack) sendFrame(to nic.MAC, t wire.EtherType, packet []byte) (sent bool) {
	frame := s.stageFrame(nic.HeaderLen+len(packet), nic.Offload{})
	if frame == nil {
		s.drop(DropLinkFull)
		return false
	}
	frame.Put(to, s.link.MAC, t)
	copy(frame.Payload(), packet)
	return true
}

// loseFrame returns room for a frame that goes nowhere. To its sender it is a
// loss like any other, and unlike a full link it holds nobody else up.
func (s *Stack) loseFrame(size int, reason DropReason) wire.Ethernet {
	s.drop(reason)
	if len(s.lost) < size {
		s.lost = make([]byte, size)
	}
	return s.lost[:size]
}
