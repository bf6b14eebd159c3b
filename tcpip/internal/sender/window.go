package sender

import (
	"github.com/duet/duet/tcpip/internal/buffer"
	"github.com/duet/duet/tcpip/internal/recovery"
	"github.com/duet/duet/tcpip/internal/segment"
)

// Window returns the peer's window, in bytes.
func (s *Sender) Window() int { return int(s.window) }

// SetWindow takes the window of the peer's segment that was numbered at.
func (s *Sender) SetWindow(at segment.Seq, window int) {
	s.window, s.windowSeq = int32(window), at
	s.maxWindow, s.peerBuffer = max(s.maxWindow, s.window), max(s.peerBuffer, s.window)
}

// WindowSeq returns the number of the segment that gave the window.
func (s *Sender) WindowSeq() segment.Seq { return s.windowSeq }

// RepeatWindow says that a later segment gave the same window.
func (s *Sender) RepeatWindow(at segment.Seq) { s.windowSeq = at }

// edge returns the end of the peer's window, and usable how much of it is left.
func (s *Sender) edge() segment.Seq { return s.flight.Una().Add(int(s.window)) }
func (s *Sender) usable() int       { return int(s.window) - s.flight.Outstanding() }

// SeqInWindow returns the number for a segment without data: the highest that was sent, unless that is beyond the peer's window.
func (s *Sender) SeqInWindow() segment.Seq {
	if edge := s.edge(); s.flight.Max().After(edge) {
		return edge
	}
	return s.flight.Max()
}

// AckPlausible is the test of RFC 5961 section 5.2.
func (s *Sender) AckPlausible(ack segment.Seq) bool {
	return !ack.After(s.flight.Max()) && !ack.Before(s.oldestAck)
}

// OnAck takes a plausible ACK that is not older than the last. It updates the peer's window, tells the tracker, and
// drops what is acknowledged from the queue. With anyOrder it takes the window even from a segment that was numbered before the last.
func (s *Sender) OnAck(g *segment.Segment, anyOrder bool, buffers *buffer.Pool, env recovery.Env) recovery.Outcome {
	f := &s.flight
	una, window := f.Una(), int32(g.Window)<<s.scale
	acked := g.Ack.Since(una)
	duplicate := acked == 0 && f.Outstanding() != 0 && g.Empty() && window == s.window // RFC 5681 section 2
	// A peer that takes our window to be closed numbers its ACKs before data that it has sent. If
	// each end ignored such an answer to its probes, both windows would stay closed for ever.
	anyOrder = anyOrder || s.window == 0 && g.Empty()
	if acked > 0 || anyOrder || g.Seq.After(s.windowSeq) || g.Seq == s.windowSeq && (window > s.window || window == 0) {
		s.SetWindow(g.Seq, int(window))
	}
	s.unanswered = 0
	outcome := f.OnAck(g, duplicate, int(s.maxWindow), env)
	if acked > 0 {
		s.queue.Discard(buffers, min(acked, s.queue.Len()))
		s.countPassed(una, acked)
		if old := g.Ack.Add(-int(s.maxWindow)); old.After(s.oldestAck) {
			s.oldestAck = old
		}
		s.timeouts = 0
	}
	return outcome
}

// BeyondWindow returns the end of the peer's window, and whether data is outstanding beyond it.
// The peer has then dropped that data, which must go again when the window opens (RFC 9293 section 3.8.6).
func (s *Sender) BeyondWindow() (edge segment.Seq, beyond bool) { return s.edge(), s.usable() < 0 }

// Timeouts returns how often the retransmission timer has expired since new data was last acknowledged.
func (s *Sender) Timeouts() int { return int(s.timeouts) }

// CountTimeout backs the retransmission timer off. It reports false if the timer has now expired more than limit times in a row.
func (s *Sender) CountTimeout(limit int) (goOn bool) {
	s.timeouts++
	s.flight.RTT().OnTimeout()
	return int(s.timeouts) <= limit
}

// OnTimeout makes all that is not known to have arrived due again.
func (s *Sender) OnTimeout(env recovery.Env) {
	s.flight.OnTimeout(env)
	s.overdue = true
}

// OnPersistTimer makes a probe of a closed window due, or lets a small window be used (RFC 9293 section 3.8.6.1).
// It reports false if more than limit probes in a row have now gone unanswered.
func (s *Sender) OnPersistTimer(limit int) (goOn bool) {
	s.unanswered++
	if int(s.unanswered) > limit {
		return false
	}
	s.flight.OnWindowProbe()
	s.overdue, s.probeDue = s.window > 0, s.window == 0
	if s.overdue {
		s.peerBuffer = s.window // it may have shrunk below a segment for good
	}
	return true
}

// ProbeDue reports whether the caller must send a segment that only asks for an ACK, for a closed window or for keep-alive.
func (s *Sender) ProbeDue() bool { return s.probeDue }

// SetProbeDue asks for such a segment, or says that it has gone.
func (s *Sender) SetProbeDue(due bool) { s.probeDue = due }
