//go:build ignore

package clock

import "time"

// Resets for segments that belong to no connection. The burst lets a restarted
// server answer a backlog's worth of old clients at once.
const (
	resetInterval = 100 * time.Microsecond
	resetBurst    = Backlog
)

// A rateLimit is a token bucket, kept as the time at which it is full again.
type rateLimit struct{ fullAt Instant }

func (r *rateLimit) allows(now Instant, interval time.Duration, burst int) bool {
	if r.fullAt.since(now) >= time.Duration(burst)*interval {
		return false
	}
	r.fullAt = max(r.fullAt, now).add(interval)
	return true
}
