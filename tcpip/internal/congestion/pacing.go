package congestion

import (
	"time"

	"github.com/duet/duet/tcpip/internal/clock"
)

// Pacing spreads a window over the round trip, so that it does not hit a queue all at once.
const (
	// minPacedRTT is the shortest round trip over which millisecond timers can spread a window.
	minPacedRTT = 4 * time.Millisecond
	// paceSlack is how late a timer may be without costing throughput.
	paceSlack = 3 * time.Millisecond
)

// Paces reports whether a connection with this least round trip is paced.
func Paces(leastRTT time.Duration) bool { return leastRTT >= minPacedRTT }

// NextSend returns when a paced connection may send its next frame.
func (c *Controller) NextSend() clock.Instant { return c.nextSend }

// SkipPause lets the next frame go at once.
func (c *Controller) SkipPause() { c.nextSend = 0 }

// windowTime returns how long a whole window takes to send. The gains are Linux's: 2 and 1.2.
func (c *Controller) windowTime(smoothedRTT time.Duration) time.Duration {
	if c.InSlowStart() {
		return smoothedRTT / 2
	}
	return smoothedRTT * 5 / 6
}

// PacedFrame returns the most that one paced frame may carry: a millisecond's worth, and at least two segments.
func (c *Controller) PacedFrame(mss int, smoothedRTT time.Duration) int {
	return max(int(time.Duration(c.cwnd)*time.Millisecond/c.windowTime(smoothedRTT)), 2*mss)
}

// OnPacedSend delays the next frame by the time that n bytes take. After a pause, an initial window may go at once.
func (c *Controller) OnPacedSend(n, mss int, smoothedRTT time.Duration, now clock.Instant) {
	whole, cwnd := c.windowTime(smoothedRTT), time.Duration(c.cwnd)
	credit := max(whole*time.Duration(InitialWindow(mss))/cwnd, paceSlack)
	c.nextSend = max(c.nextSend, now.Add(-credit)).Add(whole * time.Duration(n) / cwnd)
}
