package congestion

import (
	"math"
	"time"

	"github.com/duet/duet/tcpip/internal/clock"
)

// RFC 9438 sections 4.1.1 and 4.3.
const (
	cubicC     = 0.4
	cubicBeta  = 0.7
	cubicAlpha = 3 * (1 - cubicBeta) / (1 + cubicBeta)
)

// cubic is CUBIC's congestion avoidance (RFC 9438). Windows are in bytes.
type cubic struct {
	grownAt  clock.Instant
	pastPeak float32 // t - K, in seconds
	peak     float32 // W_max
	origin   float32 // the curve's plateau
	reno     float32 // W_est
	fraction float32 // growth of less than a byte
	running  bool
}

// reduce returns the threshold after congestion, with fast convergence (section 4.7).
func (u *cubic) reduce(cwnd int) int {
	peak := float32(cwnd)
	if peak < u.peak {
		peak *= (1 + cubicBeta) / 2
	}
	u.restart(peak)
	return int(math.Round(float64(cwnd) * cubicBeta))
}

// restart forgets the curve, and aims the next one at peak.
func (u *cubic) restart(peak float32) { *u = cubic{peak: peak} }

// pause makes the next ACK start a new curve from the window as it is then.
func (u *cubic) pause() { u.running = false }

// grow returns the window after an ACK (sections 4.2 to 4.5).
func (u *cubic) grow(cwnd, acked, mss int, now clock.Instant, roundTrip time.Duration) int {
	window, segment := float32(cwnd), float32(mss)
	if !u.running {
		u.running, u.grownAt, u.reno, u.origin = true, now, window, max(u.peak, window)
		u.pastPeak = -float32(math.Cbrt(float64((u.origin - window) / segment / cubicC)))
	}
	// A longer gap is time in which the window was not in use (section 5.8).
	u.pastPeak += float32(min(now.Since(u.grownAt), 2*roundTrip).Seconds())
	u.grownAt = now

	share, alpha := min(float32(acked)/window, 1), float32(cubicAlpha)
	if u.reno >= u.origin {
		alpha = 1
	}
	u.reno += alpha * segment * share
	t := u.pastPeak + float32(roundTrip.Seconds())
	target := min(max(u.origin+cubicC*t*t*t*segment, window), 1.5*window)
	growth := max((target-window)*share+u.fraction, u.reno-window)
	whole := int(growth)
	u.fraction = growth - float32(whole)
	return cwnd + whole
}
