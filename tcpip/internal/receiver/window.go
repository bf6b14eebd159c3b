//go:build ignore

package receiver

import "time"

// minGrowingRTT is the round trip below which defaultBuffer is enough, and kinder to caches.
const minGrowingRTT = 500 * time.Microsecond

func (c *Conn) mayGrow() bool {
	return c.rtt.least.duration() >= minGrowingRTT && !c.stack.pool.short()
}

// tuneSendQueue makes room for a window in flight, one held up by a loss, and one to come.
func (c *Conn) tuneSendQueue() {
	switch snd := &c.snd; {
	case snd.limitFixed:
	case c.mayGrow():
		snd.limit = min(max(snd.limit, 3*min(int32(c.congestion.cwnd), snd.maxWindow, maxBuffer)), maxBuffer)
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
	case now.since(r.tunedAt) <= c.rtt.smoothed && r.data.length <= int(r.limit/2):
		r.setLimit(min(2*int(r.limit), maxBuffer))
	}
	r.tunedTo, r.tunedAt = r.nxt, now
}
