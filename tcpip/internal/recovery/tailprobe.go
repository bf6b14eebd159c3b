//go:build ignore

package recovery

import "time"

const (
	// probeMargin is added to two round trips, as in Linux, for paths on which those are next to nothing.
	probeMargin = 2 * time.Millisecond
	// cleanProbeDelay is the least wait on a path that has lost nothing. Linux rounds its wait up
	// to jiffies and fires in the next, so at the usual 250 Hz it takes between 4 ms and this.
	cleanProbeDelay = 8 * time.Millisecond
	// maxNeedlessProbes is how often the margin grows fourfold, which leaves it below minVariance.
	maxNeedlessProbes = 3
	// lateAlarm is more than timers are late by, unless the stack was kept from running.
	lateAlarm = 3 * time.Millisecond
)

// A tailProbe draws an ACK when the end of a flight is lost, so that RACK
// mends it before the timeout (RFC 8985 section 7).
type tailProbe struct {
	end      seq  // of a probe that was a retransmission
	unjudged bool // it is not known yet whether that mended a loss
	armed    bool // the recovery's alarm is for a probe
	due      bool
	spent    bool  // until snd.una moves
	putOff   bool  // the alarm has been set again, because it was late
	needless uint8 // probes since the last loss whose originals had arrived
}

// mayProbe departs from section 7.2 in allowing a probe during fast recovery.
// A retransmission that is lost at the tail would otherwise cost a timeout.
func (c *Conn) mayProbe() bool {
	r := &c.recovery
	return r.sack && !r.probe.spent && r.episode != timeoutRecovery && c.snd.nxt != c.snd.una && (r.board == nil || !r.board.reneged())
}

// armProbe leaves a lone segment to the retransmission timer, since its ACK may be delayed.
func (c *Conn) armProbe() {
	r := &c.recovery
	if c.snd.outstanding() > c.mss() && (r.alarmAt == Never || r.probe.armed) && c.rtt.smoothed > 0 && c.mayProbe() {
		r.alarmAt, r.probe.armed, r.probe.putOff = c.stack.now.add(c.probeDelay()), true, false
	}
}

// probeDelay is longer after needless probes: a peer that waits for a core is silent for many round trips.
func (c *Conn) probeDelay() time.Duration {
	needless := c.recovery.probe.needless
	if c.congestion.sawLoss() {
		return 2*c.rtt.smoothed + probeMargin<<(2*needless)
	}
	return max(2*c.rtt.smoothed+probeMargin<<(2*needless), cleanProbeDelay<<min(2*needless, 4))
}

// onProbeAlarm lets a stack that was kept from running read its link first, where the ACK may be waiting.
func (c *Conn) onProbeAlarm(late time.Duration) {
	if r := &c.recovery; late > lateAlarm && !r.probe.putOff {
		r.alarmAt, r.probe.putOff = c.stack.now.add(probeMargin), true
		return
	}
	c.probeTail()
}

// probeTail reports whether a probe will be sent.
func (c *Conn) probeTail() bool {
	if !c.mayProbe() {
		return false
	}
	r := &c.recovery
	r.alarmAt, r.probe.due, r.probe.spent = Never, true, true
	c.startSendTimer()
	return true
}

// sendProbe sends new data whatever the congestion window says, or else the
// last segment that has not arrived (section 7.3). It reports false if the link was full.
func (c *Conn) sendProbe() bool {
	snd, r, mss := &c.snd, &c.recovery, c.mss()
	switch n := min(c.unsent(), mss); {
	case snd.nxt == snd.una:
	case n > 0 && n <= snd.usable():
		if !c.sendNext(n) {
			return false
		}
	default:
		spans := c.scoreboard().spans
		i := len(spans) - 1
		for i > 0 && spans[i].fate == sacked {
			i--
		}
		last := spans[i].run
		if !c.resend(run{last.end.add(-min(last.len(), mss)), last.end}) {
			return false
		}
		r.probe.end, r.probe.unjudged = last.end, r.episode == noEpisode
	}
	r.probe.due = false
	return true
}

// judgeProbe treats a loss that the probe mended as congestion (section 7.4).
// It reports whether the ACK shows that the probe was needless.
func (c *Conn) judgeProbe(g *segment, acked int, duplicate run) (needless bool) {
	p := &c.recovery.probe
	if !p.unjudged || g.ack.before(p.end) {
		return false
	}
	if duplicate.len() > 0 && duplicate.end == p.end || acked == 0 && g.end() == g.seq && len(g.options.SACK) == 0 {
		p.unjudged, p.needless = false, min(p.needless+1, maxNeedlessProbes)
		return true
	}
	if g.ack.after(p.end) {
		p.unjudged, p.needless, c.recovery.undo = false, 0, undoState{}
		c.reduceWindow()
	}
	return false
}
