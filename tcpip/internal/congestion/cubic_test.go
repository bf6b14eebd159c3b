package congestion

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/tcpip/internal/clock"
)

// afterLoss returns the window, in segments, some time after a loss at peak segments.
func afterLoss(peak int, roundTrip, elapsed time.Duration) float64 {
	var u cubic
	cwnd := u.reduce(1000 * peak)
	for now := time.Duration(0); now < elapsed; now += roundTrip * 1000 / time.Duration(cwnd) {
		cwnd = u.grow(cwnd, 1000, 1000, clock.Instant(now), roundTrip)
	}
	return float64(cwnd) / 1000
}

// RFC 9438 sections 4.2, 4.4 and 4.5.
func TestWindowFollowsTheCubic(t *testing.T) {
	k := math.Cbrt(1000 * 0.3 / 0.4)
	for _, seconds := range []float64{0, 3, k, 15, 20} {
		past := seconds - k
		assert.InEpsilon(t, 1000+0.4*past*past*past, afterLoss(1000, 100*time.Millisecond, time.Duration(seconds*1e9)), 0.01, seconds)
	}
}

// RFC 9438 section 4.3.
func TestShortPathGrowsAsRenoWould(t *testing.T) {
	assert.InDelta(t, 70+0.53*40, afterLoss(100, time.Millisecond, 40*time.Millisecond), 1)
	assert.InDelta(t, 100+43, afterLoss(100, time.Millisecond, 100*time.Millisecond), 1)
}

// RFC 9438 section 4.7.
func TestSecondLossBelowThePeakMakesRoom(t *testing.T) {
	var u cubic
	assert.Equal(t, 70_000, u.reduce(100_000))
	u.reduce(80_000)
	assert.InDelta(t, 68_000, u.peak, 1)
}

// RFC 9438 section 5.8.
func TestPauseDoesNotAdvanceTheCubic(t *testing.T) {
	var u cubic
	cwnd := u.grow(u.reduce(1e6), 1000, 1000, 0, time.Millisecond)
	assert.InDelta(t, cwnd, u.grow(cwnd, cwnd, 1000, clock.Instant(time.Hour), time.Millisecond), 1000)
}
