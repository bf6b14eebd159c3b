package engine

import (
	"net/netip"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/tcpip"
)

// A steering tells one loop's stack which loop owns a flow, and passes frames to that loop. It implements
// tcpip.Steering. The loop's lock guards it.
type steering struct {
	*memberCount
	engine *Engine
	flows  *directory
	index  int
	owners ownerCache
	layout queueLayout
}

var _ tcpip.Steering = (*steering)(nil)

// A queueLayout says how a link's queues are divided among the loops. Queue q is served by loop q modulo
// loopsWithQueue. If there are fewer queues than loops, each loop that has a queue shares its flows with the
// loops whose index is the same modulo loopsWithQueue.
type queueLayout struct {
	attachment     *attachment
	loopsWithQueue int
	steerer        driver.Steerer // or nil
}

// currentLayout returns the layout of the link that the loop sends on, since that is where peers answer.
func (s *steering) currentLayout() *queueLayout {
	if a := s.engine.loops[s.index].sending; a != s.layout.attachment || a == nil {
		s.layout = queueLayout{attachment: a, loopsWithQueue: len(s.engine.loops)}
		if a != nil {
			s.layout.loopsWithQueue = min(s.layout.loopsWithQueue, len(a.link.Queues()))
			s.layout.steerer, _ = a.link.(driver.Steerer)
		}
	}
	return &s.layout
}

func (s *steering) Position() (index, count int)      { return s.index, len(s.engine.loops) }
func (s *steering) Claim(flow tcpip.Flow) int         { return s.flows.claim(flow, s.index) }
func (s *steering) Owner(flow tcpip.Flow) (int, bool) { return s.flows.owner(flow, &s.owners) }
func (s *steering) Release(flow tcpip.Flow)           { s.flows.release(flow) }

func (s *steering) Home(flow tcpip.Flow) int {
	loopsWithQueue := s.currentLayout().loopsWithQueue
	first := s.index % loopsWithQueue
	sharers := (len(s.engine.loops) - first + loopsWithQueue - 1) / loopsWithQueue
	if sharers == 1 {
		return first
	}
	return first + loopsWithQueue*hashFlow(flow).pick(sharers)
}

func (s *steering) Suits(local, remote netip.AddrPort) bool {
	layout := s.currentLayout()
	if layout.steerer == nil {
		return true
	}
	queue, known := layout.steerer.QueueOf(local, remote)
	return !known || queue%layout.loopsWithQueue == s.index%layout.loopsWithQueue
}

func (s *steering) Pass(to int, frame nic.Frame) { s.PassAll(to, []nic.Frame{frame}) }

func (s *steering) PassAll(to int, frames []nic.Frame) {
	l := s.engine.loops[to]
	lost, first := l.mailbox.put(frames)
	for range lost {
		l.countDrop(dropHandoffFull)
	}
	if first {
		l.signal()
	}
}
