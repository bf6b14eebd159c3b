package cpu

import (
	"sync/atomic"
	"time"
)

const (
	// A yield that takes longer than slowYield shows that another process has used the core.
	slowYield = 500 * time.Microsecond
	// Polling then stops for a multiple of that time.
	contentionFactor = 20
	maxContention    = 200 * time.Millisecond
)

// A Contention says when a busy process shares the core. The kernel would give the core back at once
// to a process that it wakes, but not to one that polls. So a poller should sleep meanwhile.
// Its times are those of one monotonic clock.
type Contention struct {
	until atomic.Int64
	// One slow yield may be a passing task of the kernel's, so it takes a second before this time.
	suspectedUntil time.Duration
}

// Holds reports whether the core counts as busy. Any goroutine may call it.
func (c *Contention) Holds(now time.Duration) bool { return int64(now) < c.until.Load() }

// Yielded records a Yield. Only the poller may call it.
func (c *Contention) Yielded(began, now time.Duration) {
	if now-began <= slowYield {
		return
	}
	pause := min(contentionFactor*(now-began), maxContention)
	if began < c.suspectedUntil {
		now += pause
		c.until.Store(int64(now))
	}
	c.suspectedUntil = now + pause
}
