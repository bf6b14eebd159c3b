//go:build ignore

package sibling

import (
	"net/netip"

	"github.com/duet/duet/nic"
)

// A Flow identifies a TCP connection. It holds no pointer, and hashes quickly.
type Flow struct {
	local, remote         [16]byte
	localPort, remotePort uint16
}

func flowOf(local, remote netip.AddrPort) Flow {
	return Flow{local.Addr().As16(), remote.Addr().As16(), local.Port(), remote.Port()}
}

// Siblings joins stacks that share addresses and a link, each on queues of its
// own. A connection stays on the stack that opened it, and a UDP port p on the
// stack whose index is p modulo their count. Listeners must be opened on all.
// Frames that land on the right stack never come here.
type Siblings interface {
	// Position returns this stack's index, and the number of stacks.
	Position() (index, count int)
	// Claim makes this stack the owner of a flow that has none, and returns its owner.
	Claim(Flow) (owner int)
	// Owner looks a flow up.
	Owner(Flow) (owner int, found bool)
	// Release gives up a claim.
	Release(Flow)
	// CountMembers adds change to the number of all the stacks' sockets that are in a group, and returns it.
	CountMembers(group netip.Addr, change int) int
	// Pass copies a frame, for another stack's [Stack.InputPassed]. It may lose it.
	Pass(to int, frame nic.Frame)
}

// An arrival is a frame being processed.
type arrival struct {
	nic.Frame
	passed  bool // from a sibling, so it goes no further
	looped  bool // from this stack
	batched bool // its memory lasts until the end of a batch
}

// InputPassed processes frames that siblings passed on.
func (s *Stack) InputPassed(frames []nic.Frame) { s.inputBatch(frames, true) }

func (s *Stack) position() (index, count int) {
	if s.config.Siblings == nil {
		return 0, 1
	}
	return s.config.Siblings.Position()
}

// countMembers is zero for a stack without siblings.
func (s *Stack) countMembers(group netip.Addr, change int) int {
	if s.config.Siblings == nil {
		return 0
	}
	return s.config.Siblings.CountMembers(group, change)
}

// passTo hands a frame to its owner, and reports whether that is another stack.
func (s *Stack) passTo(owner int, a *arrival) bool {
	if index, _ := s.position(); owner == index {
		return false
	}
	if !a.passed && !s.gather(owner, a) {
		s.config.Siblings.Pass(owner, a.Frame)
	}
	return true
}

func (s *Stack) passToAll(a *arrival) {
	_, count := s.position()
	for owner := range count {
		s.passTo(owner, a)
	}
}

func (s *Stack) passedTCP(flow Flow, a *arrival) bool {
	if s.config.Siblings == nil {
		return false
	}
	owner, found := s.config.Siblings.Owner(flow)
	return found && s.passToOwner(owner, a)
}

func (s *Stack) passedUDP(port uint16, a *arrival) bool {
	_, count := s.position()
	return s.passToOwner(int(port)%count, a)
}

// passToOwner is passTo for a frame that no other stack has a copy of.
func (s *Stack) passToOwner(owner int, a *arrival) bool {
	elsewhere := s.passTo(owner, a)
	if elsewhere && a.passed {
		s.drop(DropNoSocket)
	}
	return elsewhere
}

func (s *Stack) claim(flow Flow) bool {
	index, _ := s.position()
	return s.conns[keyOf(flow)] == nil && (s.config.Siblings == nil || s.config.Siblings.Claim(flow) == index)
}
