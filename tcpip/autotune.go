package tcpip

import "time"

const (
	// memoryBudget is what a stack's queues may hold before those that have grown go back to defaultBuffer.
	memoryBudget = 256 << 20
	// minGrowingRTT is the round trip below which defaultBuffer is enough, and kinder to caches.
	minGrowingRTT = 500 * time.Microsecond
)

func (c *Conn) mayGrow() bool {
	return c.rtt.least.duration() >= minGrowingRTT && c.stack.pool.lent < c.stack.pool.budget
}

// mayHold keeps a window that grew earlier from taking a large ring for a few early bytes, once memory is short.
func (c *Conn) mayHold(extent int) bool {
	return extent <= max(len(c.rcv.data.ring), defaultBuffer) || c.rcv.limitFixed || c.stack.pool.lent < c.stack.pool.budget
}

// tuneSendQueue makes room for a window in flight, one held up by a loss, and one to come.
func (c *Conn) tuneSendQueue() {
	switch snd := &c.snd; {
	case snd.limitFixed:
	case c.mayGrow():
		snd.limit = min(max(snd.limit, 3*min(c.congestion.cwnd, snd.maxWindow)), maxBuffer)
	default:
		snd.limit = defaultBuffer
	}
}

// tuneWindow is called each time a quarter of the window has come. If that took
// no more than a round trip and the reader keeps up, the window doubles: the
// sender may double its rate, and a loss holds up a round trip's worth.
func (c *Conn) tuneWindow() {
	r, now := &c.rcv, c.stack.now
	switch {
	case r.limitFixed:
	case !c.mayGrow():
		r.setLimit(defaultBuffer)
	case now.since(r.tunedAt) <= c.rtt.smoothed && r.data.length <= r.limit/2:
		r.setLimit(min(2*r.limit, maxBuffer))
	}
	r.tunedTo, r.tunedAt = r.nxt, now
}
