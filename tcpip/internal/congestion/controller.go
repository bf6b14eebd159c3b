//go:build ignore

package congestion

import "math"

// A congestion sizes the congestion window, in bytes. It is told of losses;
// finding and mending them is the job of a recovery.
type congestion struct {
	cwnd, ssthresh int
	limitedEnd     seq  // ACKs up to here show that the window is in use
	limited        bool // limitedEnd is valid

	curve cubic
	start hyStart

	prior struct { // what undo goes back to
		cwnd, ssthresh int32
		peak           float32
	}
}

const noThreshold = math.MaxInt32

// initialWindow is RFC 6928's.
func initialWindow(mss int) int { return min(10*mss, max(2*mss, 14600)) }

func newCongestion(mss int, handshakeWasLossy bool) congestion {
	if handshakeWasLossy { // RFC 6928 section 2
		return congestion{cwnd: mss, ssthresh: noThreshold}
	}
	return congestion{cwnd: initialWindow(mss), ssthresh: noThreshold}
}

func (w *congestion) sawLoss() bool   { return w.curve.peak > 0 }
func (w *congestion) slowStart() bool { return w.cwnd < w.ssthresh }

// heldBack notes that the sender had more to send than it was allowed.
func (c *Conn) heldBack() { c.congestion.limited, c.congestion.limitedEnd = true, c.snd.nxt }

// growWindow is told of progress while the window is in use (RFC 9438 section 5.8).
func (c *Conn) growWindow(delivered int) {
	w := &c.congestion
	switch {
	case c.recovery.episode == fastRecovery || c.ecn.reduced:
	case w.slowStart():
		// All of it counts, as in Linux: receivers that join segments send few ACKs.
		w.cwnd = min(w.cwnd+w.start.growth(delivered), w.ssthresh, maxBuffer)
	default:
		w.cwnd = min(w.curve.grow(w.cwnd, delivered, c.mss(), c.stack.now, c.rtt.smoothed), maxBuffer)
	}
	if !c.snd.una.before(w.limitedEnd) {
		w.limited = false
	}
}

// lowerThreshold answers congestion, once for each window (RFC 9438 section 4.6).
// The caller brings the window down.
func (c *Conn) lowerThreshold() {
	if c.ecn.reduced {
		return
	}
	w := &c.congestion
	w.prior.cwnd, w.prior.ssthresh, w.prior.peak = int32(w.cwnd), int32(w.ssthresh), w.curve.peak
	w.ssthresh, w.start = max(w.curve.reduce(w.cwnd), 2*c.mss()), hyStart{}
	c.ecn.announce = c.ecn.enabled
}

// reduceWindow answers congestion that leaves nothing to mend.
func (c *Conn) reduceWindow() {
	c.lowerThreshold()
	c.congestion.cwnd = min(c.congestion.cwnd, c.congestion.ssthresh)
}

// undo takes back the last reduction: nothing was lost (RFC 9438 section 4.9).
func (w *congestion) undo() {
	w.cwnd, w.ssthresh = max(w.cwnd, int(w.prior.cwnd)), max(w.ssthresh, int(w.prior.ssthresh))
	w.curve = cubic{peak: w.prior.peak}
}

// restart is called before sending after a pause (RFC 5681 section 4.1). The
// threshold remembers most of the window (RFC 2861 section 3).
func (w *congestion) restart(mss int) {
	w.ssthresh = max(w.ssthresh, w.cwnd-w.cwnd/4)
	w.cwnd, w.curve.running, w.start = min(w.cwnd, initialWindow(mss)), false, hyStart{}
}
