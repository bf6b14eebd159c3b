package tcpip

import (
	"github.com/duet/duet/internal/wire"
	"github.com/duet/duet/nic"
)

func (s *Stack) inputFrame(a arrival) {
	frame, ok := wire.ViewEthernet(a.Data)
	switch {
	case !ok:
		s.drop(DropMalformed)
	case frame.Type() == wire.TypeARP:
		s.inputARP(frame, &a)
	case frame.Dst() != s.link.MAC && (frame.Dst() != s.otherMAC || s.otherMAC == nic.MAC{}):
		s.drop(DropNotForUs)
	case frame.Type() == wire.TypeIPv4:
		s.inputIPv4(frame.Payload(), &a)
	default:
		s.drop(DropUnsupported)
	}
}

// stageFrame returns room on the link for a frame, or nil if the link is full.
func (s *Stack) stageFrame(size int, offload nic.Offload) wire.Ethernet {
	if s.sink == nil {
		return s.loseFrame(size, DropNoLink)
	}
	return s.sink.Stage(size, offload)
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
