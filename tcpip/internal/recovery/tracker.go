package recovery

import (
	"errors"

	"github.com/duet/duet/tcpip/internal/clock"
	"github.com/duet/duet/tcpip/internal/congestion"
	"github.com/duet/duet/tcpip/internal/rtt"
	"github.com/duet/duet/tcpip/internal/segment"
	"github.com/duet/duet/tcpip/internal/timestamp"
)

// An Env is what a [Tracker] needs to know of its connection and stack during one call.
type Env struct {
	Now    clock.Instant
	MSS    int
	Stamps *timestamp.State
	Pool   *Pool
}

type episode uint8

const (
	noEpisode episode = iota
	fastRecovery
	timeoutRecovery
)

// A Tracker knows the state of every sequence number that a connection has sent.
type Tracker struct {
	una segment.Seq // the oldest that is not acknowledged
	nxt segment.Seq // the next to send; it goes back if all from there must be sent again
	max segment.Seq // the furthest that nxt has been

	retransmits uint32
	sentAt      clock.Instant // of the last frame
	timeoutAt   clock.Instant // of the retransmission timer or, if nothing is outstanding, the persist timer
	alarmAt     clock.Instant // of a tail-loss probe, or the end of a reordering window
	board       *scoreboard   // nil unless there is more to know than the fields above say

	recover       segment.Seq // the episode ends when this is acknowledged
	episode       episode
	sack          bool
	resent        bool  // the frame at sentAt was a retransmission
	windowBackoff uint8 // doublings of the time between window probes

	undo       undoState
	reordering reordering
	probe      tailProbe
	newReno    newReno
	ecn        ecn
	rtt        rtt.Estimator
	congestion congestion.Controller
}

// Init prepares the tracker of a new connection.
func (t *Tracker) Init() { t.timeoutAt, t.alarmAt = clock.Never, clock.Never }

// StartAt makes iss the next number to send, with nothing outstanding.
func (t *Tracker) StartAt(iss segment.Seq) { t.una, t.nxt, t.max = iss, iss, iss }

// Una returns the oldest sequence number that is not acknowledged.
func (t *Tracker) Una() segment.Seq { return t.una }

// Next returns the sequence number that new data starts at.
func (t *Tracker) Next() segment.Seq { return t.nxt }

// Max returns the number after the highest that was ever sent.
func (t *Tracker) Max() segment.Seq { return t.max }

// Outstanding returns the sequence space from Una to Next.
func (t *Tracker) Outstanding() int { return t.nxt.Since(t.una) }

// AcksNewData reports whether ack covers something that was sent and not yet acknowledged, and no more than was sent.
func (t *Tracker) AcksNewData(ack segment.Seq) bool { return ack.After(t.una) && !ack.After(t.max) }

// SentAt returns when the last frame with data went out.
func (t *Tracker) SentAt() clock.Instant { return t.sentAt }

// Retransmits returns the number of segments that were sent again.
func (t *Tracker) Retransmits() uint32 { return t.retransmits }

// RTT returns the connection's round-trip estimator.
func (t *Tracker) RTT() *rtt.Estimator { return &t.rtt }

// Congestion returns the connection's congestion controller.
func (t *Tracker) Congestion() *congestion.Controller { return &t.congestion }

// SetSACK says whether the peer sends selective acknowledgements.
func (t *Tracker) SetSACK(permitted bool) { t.sack = permitted }

// Establish takes the ACK of our SYN, after some timeouts.
func (t *Tracker) Establish(g *segment.Segment, timeouts int, env Env) {
	t.congestion = congestion.New(env.MSS, timeouts > 1)
	t.recover, t.newReno.threshold = t.una, duplicateThreshold
	t.una, t.nxt, t.timeoutAt = g.Ack, g.Ack, clock.Never
	t.rtt.OnAck(g, env.Stamps, t.sentAt, env.Now)
	t.rtt.OnEstablished(timeouts > 0)
}

// Resume takes the place of Establish for a connection that another process opened.
func (t *Tracker) Resume(mss int) {
	t.congestion = congestion.New(mss, false)
	t.recover, t.newReno.threshold = t.una-1, duplicateThreshold
}

// InFlight estimates the bytes in the network.
func (t *Tracker) InFlight(mss int) int {
	outstanding := t.Outstanding()
	if t.board != nil {
		return outstanding - t.board.sacked - t.board.lost
	}
	// Each duplicate ACK stands for a segment that has left the network. The
	// missing segment stays counted, however many duplicates a peer makes up.
	return max(outstanding-int(t.newReno.duplicates)*mss, min(outstanding, mss))
}

// BeforeNewData must be called before data is sent from Next. If other data is outstanding
// that was sent at another time, it starts the scoreboard that tells the two apart.
func (t *Tracker) BeforeNewData(now clock.Instant, p *Pool) {
	if t.sack && t.nxt != t.una && (t.sentAt != now || t.resent) {
		t.scoreboard(p)
	}
}

// OnSent is told of each range that goes out, and reports whether it was a retransmission.
func (t *Tracker) OnSent(r segment.Range, now clock.Instant) (resent bool) {
	if t.board != nil {
		t.board.prr.OnSent(r.Len())
	}
	t.sentAt, t.resent = now, r.Start.Before(t.max)
	if t.resent {
		t.undo.onResent(r.Len())
		t.retransmits++
		t.rtt.StopTiming()
	} else {
		t.rtt.OnSent(r.End, now)
	}
	if r.End.After(t.max) {
		t.max = r.End
	}
	return t.resent
}

// Advance moves Next past n numbers, of which OnSent has been told.
func (t *Tracker) Advance(n int) {
	if t.board != nil {
		t.board.sent(span{Range: segment.Range{Start: t.nxt, End: t.nxt.Add(n)}, sentAt: t.sentAt, resent: t.resent})
	} else if t.nxt == t.una {
		t.timeoutAt, t.windowBackoff = clock.Never, 0 // it was the persist timer
	}
	t.nxt = t.nxt.Add(n)
}

// SetSYNSent says whether our SYN counts as outstanding. If it does not, the caller sends it again.
func (t *Tracker) SetSYNSent(sent bool) {
	t.nxt = t.una
	if sent {
		t.nxt, t.max = t.una+1, t.una+1
	}
}

// AssumeSent accepts that another process sent everything before end.
func (t *Tracker) AssumeSent(end segment.Seq) {
	t.max = end
	t.rtt.StopTiming()
}

// Rewind makes what was sent from a point on count as unsent, and leaves the congestion window alone.
func (t *Tracker) Rewind(to segment.Seq, p *Pool) {
	t.nxt = to
	if to == t.una {
		t.ReleaseScoreboard(p)
	} else if t.board != nil {
		t.board.truncate(to)
	}
}

// An Outcome says what the caller must do after an ACK.
type Outcome struct {
	// TimersChanged says that TimeoutAt or AlarmAt may have moved closer.
	TimersChanged bool
	// MaySend says that the ACK may have made room to send, even if it acknowledged nothing.
	MaySend bool
}

// OnAck takes an ACK that is not before Una nor after Max. The caller says whether it is a duplicate
// in the sense of RFC 5681 section 2, and gives the widest window that the peer has offered.
func (t *Tracker) OnAck(g *segment.Segment, duplicate bool, maxWindow int, env Env) Outcome {
	acked, hasBlocks := g.Ack.Since(t.una), len(g.Options.SACK) > 0
	if t.sack && acked < t.Outstanding() && (acked > 0 || hasBlocks) {
		t.scoreboard(env.Pool)
	}
	if acked > 0 {
		t.una = g.Ack
		if t.nxt.Before(t.una) {
			t.nxt = t.una
		}
		if t.board == nil || t.rtt.Backoff() > 0 {
			t.rtt.OnAck(g, env.Stamps, t.sentAt, env.Now)
		}
		t.probe.spent, t.probe.due, t.alarmAt, t.timeoutAt = false, false, clock.Never, clock.Never
		if t.nxt != t.una { // RFC 6298 sections 5.2 and 5.3
			t.StartTimer(env.Now)
		}
	}
	switch {
	case !t.sack && acked > 0:
		return Outcome{TimersChanged: true, MaySend: t.newRenoAck(g, acked, env)}
	case !t.sack && duplicate:
		t.newRenoDuplicate(env)
	case !t.sack:
	case hasBlocks || t.probe.unjudged || acked > 0 && (t.board != nil || t.episode != noEpisode || t.congestion.Limited()):
		return Outcome{TimersChanged: true, MaySend: t.rackAck(g, acked, maxWindow, env) || duplicate}
	}
	return Outcome{TimersChanged: acked > 0, MaySend: duplicate}
}

func (t *Tracker) growWindow(delivered int, env Env) {
	t.congestion.OnAck(congestion.Ack{
		Now: env.Now, Delivered: delivered, Una: t.una, MSS: env.MSS, RTT: t.rtt.Smoothed(),
		Reducing: t.episode == fastRecovery || t.ecn.reduced,
	})
}

// onCongestion tells the controller, unless it has already reacted to an ECN mark in this window.
func (t *Tracker) onCongestion(mss int) {
	if !t.ecn.reduced {
		t.congestion.OnCongestion(mss)
		t.ecn.announce = t.ecn.enabled
	}
}

func (t *Tracker) beginEpisode(e episode, env Env) {
	if t.episode == noEpisode {
		t.armUndo(env)
		t.onCongestion(env.MSS)
	}
	t.episode, t.recover, t.probe.unjudged, t.probe.needless = e, t.max, false, 0
}

// HasLost reports whether something waits to be sent again.
func (t *Tracker) HasLost() bool { return t.newReno.resend || t.board != nil && t.board.lost > 0 }

// NextLost returns the next range to send again, of at most one segment, if there is one and the congestion
// window has room. The caller sends it, calls OnResent, and asks again with the same cursor, which starts at zero.
func (t *Tracker) NextLost(cursor *int, mss int) (lostRange segment.Range, ok bool) {
	if t.newReno.resend {
		n := min(t.Outstanding(), mss)
		t.newReno.resend = n > 0
		return segment.Range{Start: t.una, End: t.una.Add(n)}, n > 0
	}
	if t.board == nil || t.board.lost == 0 || t.InFlight(mss) >= t.congestion.Window() {
		return lostRange, false
	}
	i := max(*cursor-1, 0) // the last range may have joined the span before it
	for t.board.spans[i].state != lost {
		i++
	}
	*cursor = i
	s := t.board.spans[i]
	return segment.Range{Start: s.Start, End: s.Start.Add(min(s.Len(), mss))}, true
}

// OnResent follows OnSent for a range that NextLost returned.
func (t *Tracker) OnResent(r segment.Range, now clock.Instant) {
	if t.newReno.resend {
		t.newReno.resend = false
	} else {
		t.board.resent(r, now)
	}
}

// Check returns an error if the tracker's own bookkeeping is inconsistent, which only a bug can cause.
func (t *Tracker) Check() error {
	switch {
	case t.nxt.Before(t.una) || t.max.Before(t.nxt):
		return errors.New("una, nxt and max are out of order")
	case t.board != nil:
		return t.board.check(segment.Range{Start: t.una, End: t.nxt})
	}
	return nil
}
