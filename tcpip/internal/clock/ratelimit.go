package clock

import "time"

// A RateLimit is a token bucket, kept as the time at which it is full again.
type RateLimit struct{ fullAt Instant }

// Allows takes a token if there is one. The bucket holds burst tokens, and gains one in each interval.
func (r *RateLimit) Allows(now Instant, interval time.Duration, burst int) bool {
	if r.fullAt.Since(now) >= time.Duration(burst)*interval {
		return false
	}
	r.fullAt = max(r.fullAt, now).Add(interval)
	return true
}
