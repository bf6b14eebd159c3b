//go:build ignore

package sibling

import (
	"net/netip"

	"github.com/duet/duet/nic"
)

// Steering is Siblings that know how the link spreads frames over them.
type Steering interface {
	Siblings
	// Home returns the stack that should take a flow which nobody owns and whose
	// segment has landed here. It gives the same answer for each of them.
	Home(Flow) (owner int)
	// Suits reports false if segments from remote to local are known to land on a queue that is not this stack's.
	Suits(local, remote netip.AddrPort) bool
	// PassAll is Pass for several frames.
	PassAll(to int, frames []nic.Frame)
}

// steering gathers the frames of one batch that are for siblings, so that each sibling is disturbed once.
type steering struct {
	leaving [][]nic.Frame // by sibling
	waiting bool
}

// steered passes on a segment for which this stack has no connection, and reports whether it is another's.
func (s *Stack) steered(flow Flow, a *arrival) bool {
	if s.config.Siblings == nil {
		return false
	}
	if owner, found := s.config.Siblings.Owner(flow); found {
		return s.passToOwner(owner, a)
	}
	// Not only a SYN: the ACK of a cookie must reach the stack that sent it.
	steering, ok := s.config.Siblings.(Steering)
	return ok && !a.passed && !a.looped && s.passTo(steering.Home(flow), a)
}

// gather keeps a frame for passGathered, if it can.
func (s *Stack) gather(owner int, a *arrival) bool {
	if _, ok := s.config.Siblings.(Steering); !ok || !a.batched {
		return false
	}
	if s.steering.leaving == nil {
		_, count := s.position()
		s.steering.leaving = make([][]nic.Frame, count)
	}
	s.steering.leaving[owner], s.steering.waiting = append(s.steering.leaving[owner], a.Frame), true
	return true
}

func (s *Stack) passGathered() {
	s.steering.waiting = false
	for owner, frames := range s.steering.leaving {
		if len(frames) > 0 {
			s.config.Siblings.(Steering).PassAll(owner, frames)
			clear(frames)
			s.steering.leaving[owner] = frames[:0]
		}
	}
}

// steeredTries, for each sibling, bounds the ports that a dial passes over for landing on another queue.
const steeredTries = 32

// pickDialPort is pickPort, but prefers a port whose answers land on this stack's queue.
func (s *Stack) pickDialPort(p *path, remote netip.AddrPort, take func(port uint16) bool) (uint16, bool) {
	if steering, ok := s.config.Siblings.(Steering); ok && p.hop != nil {
		_, count := s.position()
		suits := func(port uint16) bool { return steering.Suits(netip.AddrPortFrom(p.local, port), remote) && take(port) }
		if port, ok := s.searchPorts(steeredTries*count, suits); ok {
			return port, true
		}
	}
	return s.pickPort(take)
}
