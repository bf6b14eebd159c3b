//go:build ignore

package timestamp

import "time"

// stampLifetime is how long a peer's timestamp can be compared with later ones (RFC 7323 section 5.5).
const stampLifetime = 24 * 24 * time.Hour

// timestamps is the state of RFC 7323's option. Our clock counts milliseconds.
type timestamps struct {
	enabled  bool
	offset   uint32
	recent   uint32 // the peer's, to echo
	recentAt Instant
	floor    int64 // our clock reads at least this
}

func stampBefore(a, b uint32) bool { return int32(a-b) < 0 }

func (c *Conn) stampClock() int64 {
	return max(time.Duration(c.stack.now).Milliseconds(), c.stamps.floor)
}

func (c *Conn) stampNow() uint32 { return uint32(c.stampClock()) + c.stamps.offset }

// freshStamp moves the clock past every timestamp sent so far, and reads it.
// An echo can then tell a retransmission from an original of the same millisecond.
func (c *Conn) freshStamp() uint32 {
	c.stamps.floor = c.stampClock() + 1
	c.recordStampOffset()
	return c.stampNow()
}

// stale is the PAWS test (RFC 7323 section 5.3).
func (t *timestamps) stale(g *segment, now Instant) bool {
	return t.enabled && g.options.HasTimestamp && stampBefore(g.options.TSVal, t.recent) && now.since(t.recentAt) < stampLifetime
}

// record keeps the timestamp to echo (RFC 7323 section 4.3).
func (t *timestamps) record(g *segment, lastAck seq, now Instant) {
	if t.enabled && g.options.HasTimestamp && !g.seq.after(lastAck) {
		t.recent, t.recentAt = g.options.TSVal, now
	}
}

// echoAge returns how long ago we sent the timestamp that g echoes, if that is believable.
func (c *Conn) echoAge(g *segment) (time.Duration, bool) {
	age := time.Duration(c.stampNow()-g.options.TSEcr) * time.Millisecond
	return age, c.stamps.enabled && g.options.HasTimestamp && age <= maxRTO
}
