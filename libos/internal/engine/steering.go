package engine

import (
	"net/netip"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/tcpip"
)

// A sibling implements tcpip.Steering for one loop, whose lock guards it.
type sibling struct {
	*memberCount
	engine *Engine
	flows  *directory
	index  int
	owners ownerCache
	spread spread
}

var _ tcpip.Steering = (*sibling)(nil)

// A spread is how a link's frames reach the loops. Queue q is served by loop q
// modulo fed. With fewer queues than loops, each loop that is fed shares its
// flows with those whose index is the same modulo fed.
type spread struct {
	of      *attachment
	fed     int
	steerer driver.Steerer // or nil
}

// linkSpread follows the link that the loop sends on, which is where peers answer.
func (s *sibling) linkSpread() *spread {
	if a := s.engine.loops[s.index].sending; a != s.spread.of || a == nil {
		s.spread = spread{of: a, fed: len(s.engine.loops)}
		if a != nil {
			s.spread.fed = min(s.spread.fed, len(a.link.Queues()))
			s.spread.steerer, _ = a.link.(driver.Steerer)
		}
	}
	return &s.spread
}

func (s *sibling) Position() (index, count int)      { return s.index, len(s.engine.loops) }
func (s *sibling) Claim(flow tcpip.Flow) int         { return s.flows.claim(flow, s.index) }
func (s *sibling) Owner(flow tcpip.Flow) (int, bool) { return s.flows.owner(flow, &s.owners) }
func (s *sibling) Release(flow tcpip.Flow)           { s.flows.release(flow) }

func (s *sibling) Home(flow tcpip.Flow) int {
	fed := s.linkSpread().fed
	first := s.index % fed
	sharers := (len(s.engine.loops) - first + fed - 1) / fed
	if sharers == 1 {
		return first
	}
	return first + fed*hashFlow(flow).pick(sharers)
}

func (s *sibling) Suits(local, remote netip.AddrPort) bool {
	spread := s.linkSpread()
	if spread.steerer == nil {
		return true
	}
	queue, known := spread.steerer.QueueOf(local, remote)
	return !known || queue%spread.fed == s.index%spread.fed
}

func (s *sibling) Pass(to int, frame nic.Frame) { s.PassAll(to, []nic.Frame{frame}) }

func (s *sibling) PassAll(to int, frames []nic.Frame) {
	l := s.engine.loops[to]
	lost, first := l.passed.put(frames)
	for range lost {
		l.countDrop(dropHandoffFull)
	}
	if first {
		l.signal()
	}
}
