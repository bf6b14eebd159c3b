package sender

import (
	"math"

	"github.com/duet/duet/tcpip/internal/buffer"
	"github.com/duet/duet/tcpip/internal/segment"
)

// Queue returns the bytes that are written and not yet acknowledged.
func (s *Sender) Queue() *buffer.SendQueue { return &s.queue }

// FixLimit bounds the queue. The bound then no longer grows with the path.
func (s *Sender) FixLimit(bytes int) { s.limit, s.limitFixed = int32(buffer.ClampLimit(bytes)), true }

// Tune makes the queue's bound large enough for a window in flight, one held up by a loss, and one to come.
func (s *Sender) Tune(p *buffer.Pool) {
	switch {
	case s.limitFixed:
	case p.AllowsGrowth(s.flight.RTT().Least()):
		s.limit = min(max(s.limit, 3*min(int32(s.flight.Congestion().Window()), s.maxWindow, buffer.MaxLimit)), buffer.MaxLimit)
	default:
		s.limit = buffer.DefaultLimit
	}
}

// passedUnit is coarse, since a connection has only one byte to spare for the count.
const passedUnit = 32 << 10

// countPassed is told that n bytes from start on are acknowledged.
func (s *Sender) countPassed(start segment.Seq, n int) {
	if units := (int(start%passedUnit) + n) / passedUnit; units > 0 {
		s.passed = uint8(min(int(s.passed)+units, math.MaxUint8))
	}
}

// share returns what the queue may hold while memory is short.
func (s *Sender) share(p *buffer.Pool) int { return p.Share(int(s.passed) * passedUnit) }

func (s *Sender) currentLimit(p *buffer.Pool) int {
	if p.Short() {
		return min(int(s.limit), s.share(p))
	}
	return int(s.limit)
}

// Room returns how many more bytes may be written. If memory is short it first moves
// a queue that has mostly drained to less memory, and reports that.
func (s *Sender) Room(p *buffer.Pool) (room int, moved bool) {
	if s.limit > buffer.DefaultLimit {
		s.Tune(p) // memory may have become short since the last ACK
	}
	moved = p.Short() && s.queue.Shrink(p, s.share(p))
	return max(s.currentLimit(p)-s.queue.Len(), 0), moved
}

// OnWriteBlocked says that a writer has found too little room.
func (s *Sender) OnWriteBlocked() { s.writerWaits = true }

// WriterWaits reports whether that writer has yet to be woken.
func (s *Sender) WriterWaits() bool { return s.writerWaits }

// ReleaseWriter reports, once, that the writer should be woken. It waits
// until a third of the queue is free, so that the writer fills it in large steps.
func (s *Sender) ReleaseWriter(p *buffer.Pool) bool {
	limit := s.currentLimit(p)
	wake := s.writerWaits && s.queue.Len() <= limit-limit/3
	s.writerWaits = s.writerWaits && !wake
	return wake
}
