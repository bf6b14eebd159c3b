package recovery

import "github.com/duet/duet/tcpip/internal/segment"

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
	resend     bool // the oldest segment is to be sent again
}

func (t *Tracker) newRenoDuplicate(env Env) {
	n := &t.newReno
	if t.episode == timeoutRecovery {
		return // the duplicate may answer a segment that we sent twice
	}
	n.duplicates = min(n.duplicates+1, maxDuplicates)
	if t.episode == noEpisode && n.duplicates >= uint16(n.threshold) && t.una.After(t.recover) { // section 3.2, step 2
		t.beginEpisode(fastRecovery, env)
		t.congestion.SetToThreshold()
		n.resend = true
	}
}

// newRenoAck is called once una has moved by acked. It reports whether it undid an episode.
func (t *Tracker) newRenoAck(g *segment.Segment, acked int, env Env) (undone bool) {
	n := &t.newReno
	if undone = t.undo.echoesOriginal(g); undone {
		if t.episode == timeoutRecovery {
			t.nxt = t.max
		} else {
			n.threshold = uint8(min(max(uint16(n.threshold), n.duplicates+1), maxDuplicateThreshold))
		}
		t.undoEpisode()
	}
	if t.episode == fastRecovery && t.una.Before(t.recover) {
		// A partial ACK shows the next hole (step 3).
		n.duplicates, n.resend = uint16(max(int(n.duplicates)-(acked-1)/env.MSS, 0)), true
		return undone
	}
	if t.congestion.Limited() {
		t.growWindow(acked, env)
	}
	n.duplicates, n.resend = 0, false
	if t.episode == timeoutRecovery && t.una.Before(t.recover) {
		return undone
	}
	// After a timeout, duplicate ACKs of recover itself must not start an episode. At
	// other times recover is kept just behind una, so that it never seems ahead once the numbers wrap.
	if t.episode != timeoutRecovery || t.una != t.recover {
		t.recover = t.una - 1
	}
	t.episode = noEpisode
	return undone
}
