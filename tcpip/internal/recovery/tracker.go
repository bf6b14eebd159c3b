//go:build ignore

package recovery

type episode uint8

const (
	noEpisode episode = iota
	fastRecovery
	timeoutRecovery
)

// A recovery works out from ACKs what was lost and what is still in the
// network: by RACK-TLP if the peer has SACK, and else by NewReno.
type recovery struct {
	board   *scoreboard // with SACK, while there is more to know than snd says
	alarmAt Instant     // for a tail-loss probe, or the end of a reordering window
	recover seq         // an episode ends when this is acknowledged
	episode episode
	sack    bool

	undo    undoState
	rack    rackMemory
	probe   tailProbe
	newReno newReno
}

// inFlight estimates the bytes in the network.
func (c *Conn) inFlight() int {
	r, outstanding := &c.recovery, c.snd.outstanding()
	switch {
	case r.board != nil:
		return outstanding - r.board.sacked - r.board.lost
	case r.newReno.duplicates == 0:
		return outstanding
	}
	// The missing segment stays counted, however many duplicates a peer makes up.
	mss := c.mss()
	return max(outstanding-int(r.newReno.duplicates)*mss, min(outstanding, mss))
}

// hasLost reports whether something waits to be sent again.
func (r *recovery) hasLost() bool { return r.newReno.resend || r.board != nil && r.board.lost > 0 }

func (c *Conn) beginEpisode(e episode) {
	r := &c.recovery
	if r.episode == noEpisode {
		c.armUndo()
		c.lowerThreshold()
	}
	r.episode, r.recover, r.probe.unjudged, r.probe.needless = e, c.snd.max, false, 0
}

// recoverFromTimeout takes all that is not known to have arrived as lost (RFC 5681 section 3.1).
func (c *Conn) recoverFromTimeout() {
	r := &c.recovery
	c.beginEpisode(timeoutRecovery)
	c.congestion.cwnd, c.congestion.curve = c.mss(), cubic{peak: float32(c.congestion.ssthresh)} // RFC 9438 section 4.8
	c.heldBack()
	r.alarmAt, r.probe.due = Never, false
	if r.sack {
		c.scoreboard().loseAll()
	} else {
		r.newReno = newReno{threshold: duplicateThreshold}
		c.snd.nxt = c.snd.una
	}
}

// rewind makes what was sent from a point on count as unsent, with no blame on congestion.
func (c *Conn) rewind(to seq) {
	c.snd.nxt = to
	if to == c.snd.una {
		c.releaseScoreboard()
	} else if b := c.recovery.board; b != nil {
		b.truncate(to)
	}
}

// resendLost reports false if the link was full.
func (c *Conn) resendLost() bool {
	r, mss := &c.recovery, c.mss()
	if r.newReno.resend {
		if n := min(c.snd.outstanding(), mss); n > 0 && !c.sendSpan(c.snd.una, n) {
			return false
		}
		r.newReno.resend = false
		return true
	}
	for i := 0; r.board.lost > 0 && c.inFlight() < c.congestion.cwnd; {
		for r.board.spans[i].fate != lost {
			i++
		}
		s := r.board.spans[i]
		if !c.resend(run{s.start, s.start.add(min(s.len(), mss))}) {
			return false
		}
		i = max(i-1, 0) // it may have joined the span before
	}
	return true
}

// resend sends a part of one span again.
func (c *Conn) resend(part run) bool {
	if !c.sendSpan(part.start, part.len()) {
		return false
	}
	c.recovery.board.resent(part, c.stack.now)
	return true
}
