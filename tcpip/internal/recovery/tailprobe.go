package recovery

import (
	"time"

	"github.com/duet/duet/tcpip/internal/clock"
	"github.com/duet/duet/tcpip/internal/segment"
)

const (
	// ProbeMargin is added to two round trips, as in Linux, for paths on which those are next to nothing.
	ProbeMargin = 2 * time.Millisecond
	// CleanProbeDelay is the least wait on a path that has lost nothing. Linux rounds its wait up
	// to jiffies and fires in the next, so at the usual 250 Hz it takes between 4 ms and this.
	CleanProbeDelay = 8 * time.Millisecond
	// maxNeedlessProbes is how often the margin grows fourfold, which leaves it below the retransmission timeout.
	maxNeedlessProbes = 3
	// lateAlarm is more than timers are late by, unless the stack was kept from running.
	lateAlarm = 3 * time.Millisecond
)

// A tailProbe is a segment sent to get an ACK when the end of a flight may be lost,
// so that RACK repairs the loss before the timeout (RFC 8985 section 7).
type tailProbe struct {
	end       segment.Seq // of a probe that was a retransmission
	unjudged  bool        // it is not known yet whether that probe repaired a loss
	armed     bool        // the alarm is for a probe
	due       bool
	spent     bool  // no other probe may be sent until una moves
	postponed bool  // the alarm has been set again, because it was late
	needless  uint8 // probes since the last loss whose originals had arrived
}

// mayProbe departs from section 7.2 in allowing a probe during fast recovery.
// A retransmission that is lost at the tail would otherwise cost a timeout.
func (t *Tracker) mayProbe() bool {
	return t.sack && !t.probe.spent && t.episode != timeoutRecovery && t.nxt != t.una && (t.board == nil || !t.board.reneged())
}

// ArmProbe sets the alarm for a probe. It leaves a lone segment to the retransmission timer, since its ACK may be delayed.
func (t *Tracker) ArmProbe(now clock.Instant, mss int) {
	if t.Outstanding() > mss && (t.alarmAt == clock.Never || t.probe.armed) && t.rtt.Smoothed() > 0 && t.mayProbe() {
		t.alarmAt, t.probe.armed, t.probe.postponed = now.Add(t.ProbeDelay()), true, false
	}
}

// ProbeDelay returns how long a silence leads to a probe. It is longer after needless
// probes, because a peer that waits for a processor is silent for many round trips.
func (t *Tracker) ProbeDelay() time.Duration {
	delay := 2*t.rtt.Smoothed() + ProbeMargin<<(2*t.probe.needless)
	if t.congestion.SawLoss() {
		return delay
	}
	return max(delay, CleanProbeDelay<<min(2*t.probe.needless, 4))
}

// onProbeAlarm lets a stack that was kept from running read its link first, where the ACK may be waiting.
func (t *Tracker) onProbeAlarm(late time.Duration, now clock.Instant) {
	if late > lateAlarm && !t.probe.postponed {
		t.alarmAt, t.probe.postponed = now.Add(ProbeMargin), true
		return
	}
	t.RequestProbe(now)
}

// RequestProbe makes a probe due and restarts the retransmission timer. It reports false if no probe is allowed.
func (t *Tracker) RequestProbe(now clock.Instant) bool {
	if !t.mayProbe() {
		return false
	}
	t.alarmAt, t.probe.due, t.probe.spent = clock.Never, true, true
	t.StartTimer(now)
	return true
}

// ProbeDue reports whether the caller must send a probe, whatever the congestion window
// says. The probe is new data if the peer's window allows, and otherwise ProbeRange (section 7.3).
func (t *Tracker) ProbeDue() bool { return t.probe.due }

// ProbeRange returns the last segment that is not known to have arrived. Something must be outstanding.
func (t *Tracker) ProbeRange(mss int, p *Pool) segment.Range {
	spans := t.scoreboard(p).spans
	i := len(spans) - 1
	for i > 0 && spans[i].state == sacked {
		i--
	}
	last := spans[i].Range
	return segment.Range{Start: last.End.Add(-min(last.Len(), mss)), End: last.End}
}

// OnProbeSent ends what ProbeDue asked for. The range is that of ProbeRange if it was sent, and otherwise empty.
func (t *Tracker) OnProbeSent(resent segment.Range, now clock.Instant) {
	t.probe.due = false
	if resent.Len() > 0 {
		t.board.resent(resent, now)
		t.probe.end, t.probe.unjudged = resent.End, t.episode == noEpisode
	}
}

// AwaitsProbeResult reports whether a probe is unanswered, so that even an ACK with nothing new may say something.
func (t *Tracker) AwaitsProbeResult() bool { return t.probe.unjudged }

// judgeProbe treats a loss that the probe repaired as congestion (section 7.4).
// It reports whether the ACK shows that the probe was needless.
func (t *Tracker) judgeProbe(g *segment.Segment, acked int, duplicate segment.Range, mss int) (needless bool) {
	p := &t.probe
	if !p.unjudged || g.Ack.Before(p.end) {
		return false
	}
	if duplicate.Len() > 0 && duplicate.End == p.end || acked == 0 && g.Empty() && len(g.Options.SACK) == 0 {
		p.unjudged, p.needless = false, min(p.needless+1, maxNeedlessProbes)
		return true
	}
	if g.Ack.After(p.end) {
		p.unjudged, p.needless, t.undo = false, 0, undoState{}
		t.onCongestion(mss)
		t.congestion.CapAtThreshold()
	}
	return false
}
