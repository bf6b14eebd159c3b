package clock

import (
	"math"
	"time"
)

// An Instant is a reading of a monotonic clock that starts at zero.
type Instant time.Duration

// Never is later than every instant.
const Never Instant = math.MaxInt64

// Add returns the instant d after t.
func (t Instant) Add(d time.Duration) Instant { return t + Instant(d) }

// Since returns how much later t is than u.
func (t Instant) Since(u Instant) time.Duration { return time.Duration(t - u) }

// A Clock is the current time, and the timers that are set. Its zero value is ready for use.
type Clock struct {
	now   Instant
	wheel wheel
}

// Now returns the latest time that the clock was given.
func (c *Clock) Now() Instant { return c.now }

// Set moves the time forward, and fires no timer. An earlier time is ignored.
func (c *Clock) Set(now Instant) { c.now = max(c.now, now) }

// RunTimers fires the timers that are due. If very many are, it leaves some for the next call.
func (c *Clock) RunTimers() { c.wheel.advance(c.now) }

// Next returns when RunTimers must be called at the latest.
func (c *Clock) Next() Instant { return c.wheel.next() }

// FireBy makes sure that t fires no later than when. An owner whose deadline
// moves later leaves the timer alone and looks again when it fires, so steady
// traffic does not touch the wheel.
func (c *Clock) FireBy(t *Timer, when Instant) { c.wheel.fireBy(t, when) }

// Stop cancels t, if it is set.
func (c *Clock) Stop(t *Timer) { c.wheel.stop(t) }
