//go:build ignore

package recovery

const (
	duplicateThreshold    = 3
	maxDuplicateThreshold = 64
	maxDuplicates         = 1<<16 - 2
)

// newReno is RFC 6582, for peers without SACK. It does not inflate the window,
// but counts a segment as gone for each duplicate ACK, which comes to the same
// and gives limited transmit (RFC 3042) too.
type newReno struct {
	duplicates uint16
	threshold  uint8
	resend     bool
}

func (c *Conn) newRenoDuplicate() {
	r, n := &c.recovery, &c.recovery.newReno
	if r.episode == timeoutRecovery {
		return // drawn by segments that we sent twice
	}
	n.duplicates = min(n.duplicates+1, maxDuplicates)
	if r.episode == noEpisode && n.duplicates >= uint16(n.threshold) && c.snd.una.after(r.recover) { // section 3.2, step 2
		c.beginEpisode(fastRecovery)
		c.congestion.cwnd, n.resend = c.congestion.ssthresh, true
	}
}

// newRenoAck is called once snd.una has moved by acked.
func (c *Conn) newRenoAck(g *segment, acked int) {
	snd, r, n := &c.snd, &c.recovery, &c.recovery.newReno
	if c.echoesOriginal(g) {
		if r.episode == timeoutRecovery {
			snd.nxt = snd.max
		} else {
			n.threshold = uint8(min(max(uint16(n.threshold), n.duplicates+1), maxDuplicateThreshold))
		}
		c.undoEpisode()
	}
	if r.episode == fastRecovery && snd.una.before(r.recover) {
		// A partial ACK shows the next hole (step 3).
		n.duplicates, n.resend = uint16(max(int(n.duplicates)-(acked-1)/c.mss(), 0)), true
		return
	}
	if c.congestion.limited {
		c.growWindow(acked)
	}
	n.duplicates, n.resend = 0, false
	if r.episode == timeoutRecovery && snd.una.before(r.recover) {
		return
	}
	// Only after a timeout do duplicates of recover itself say nothing. Else
	// keep it just behind, so that it never seems ahead once the numbers wrap.
	if r.episode != timeoutRecovery || snd.una != r.recover {
		r.recover = snd.una - 1
	}
	r.episode = noEpisode
}
