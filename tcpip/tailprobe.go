package tcpip

import "time"

// probeMargin is added to two round trips, as in Linux, for paths on which those are next to nothing.
const probeMargin = 2 * time.Millisecond

// A tailProbe draws an ACK when the end of a flight is lost, so that RACK
// mends it before the timeout (RFC 8985 section 7).
type tailProbe struct {
	end      seq  // of a probe that was a retransmission
	unjudged bool // it is not known yet whether that mended a loss
	armed    bool // the recovery's alarm is for a probe
	due      bool
	spent    bool // until snd.una moves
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
		r.alarmAt, r.probe.armed = c.stack.now.add(2*c.rtt.smoothed+probeMargin), true
	}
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
	case n > 0 && n <= snd.window-snd.outstanding():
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
		p.unjudged = false
		return true
	}
	if g.ack.after(p.end) {
		p.unjudged, c.recovery.undo = false, undoState{}
		c.reduceWindow()
	}
	return false
}
