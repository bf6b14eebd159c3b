//go:build ignore

package congestion

import "time"

const (
	// minPacedRTT is the shortest round trip over which millisecond timers can spread a window.
	minPacedRTT = 4 * time.Millisecond
	// paceSlack is how late a timer may be without costing throughput.
	paceSlack = 3 * time.Millisecond
)

// A pacer spreads a window over the round trip, so that it does not hit a queue all at once.
type pacer struct {
	next Instant // when the next frame may go
}

func (c *Conn) paceDeadline() Instant {
	if c.snd.paceWaits {
		return c.pacer.next
	}
	return Never
}

func (c *Conn) paced() bool { return c.rtt.least.duration() >= minPacedRTT }

// windowTime is how long a whole window takes to send. The gains are Linux's: 2 and 1.2.
func (c *Conn) windowTime() time.Duration {
	if c.congestion.slowStart() {
		return c.rtt.smoothed / 2
	}
	return c.rtt.smoothed * 5 / 6
}

// pacedFrame is a millisecond's worth, and at least two segments.
func (c *Conn) pacedFrame(mss int) int {
	return max(int(time.Duration(c.congestion.cwnd)*time.Millisecond/c.windowTime()), 2*mss)
}

// pace charges for n bytes. After a pause, an initial window may go at once.
func (c *Conn) pace(n, mss int) {
	whole, cwnd := c.windowTime(), time.Duration(c.congestion.cwnd)
	credit := max(whole*time.Duration(initialWindow(mss))/cwnd, paceSlack)
	c.pacer.next = max(c.pacer.next, c.stack.now.add(-credit)).add(whole * time.Duration(n) / cwnd)
}
