package tcpip

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/tcpip/internal/recovery"
)

// RFC 8985 sections 7.2 and 7.3.
func TestTailLossIsProbedOnceAndThenTimesOut(t *testing.T) {
	s := withSACK(t, 20*time.Millisecond)
	s.sends(0, 3)
	s.outAfter(42*time.Millisecond, full(3, 3)...)
	s.outAfter(rto+20*time.Millisecond, full(0, 0)...)
}

// RFC 8985 section 3.4.
func TestProbeShowsTheRestOfTheTailLost(t *testing.T) {
	s := withSACK(t, 0)
	s.sends(0, 2)
	s.outAfter(recovery.CleanProbeDelay, full(2, 2)...)
	s.acks(0, 2, 3)
	s.out(full(0, 0)...)
	s.acks(1, 2, 3)
	s.out(full(1, 1)...)
	assert.Zero(t, s.Stats().Timeouts)
}

// RFC 8985 section 7.3.
func TestProbeIsNewDataIfThereIsAny(t *testing.T) {
	s := withSACK(t, 0)
	s.write(filler(20_000))
	s.out(full(0, 9)...)
	s.outAfter(recovery.CleanProbeDelay, full(10, 10)...)
}

// RFC 8985 section 7.2.
func TestLoneSegmentAllowsForADelayedAck(t *testing.T) {
	s := withSACK(t, 0)
	s.sends(0, 0)
	s.outAfter(rto, full(0, 0)...)
	assert.Zero(t, s.Stats().Timeouts)
}

// RFC 8985 section 7.4.
func TestOnlyAProbeThatRepairedALossReducesTheWindow(t *testing.T) {
	for window, duplicate := range map[int][]int{7000: nil, 10_000: {1, 2}} {
		s := withSACK(t, 0)
		s.sends(0, 1)
		s.outAfter(recovery.CleanProbeDelay, full(1, 1)...)
		s.acks(2, duplicate...)
		s.sends(2, 2)
		s.acks(3)
		assert.Equal(t, window, cwnd(s.conn))
	}
}

func TestNeedlessProbesComeLaterUntilThereIsALoss(t *testing.T) {
	s := withSACK(t, 0)
	for i, ms := range []time.Duration{8, 32, 128, 128, 128} {
		s.sends(2*i, 2*i+1)
		s.outAfter(ms*time.Millisecond, full(2*i+1, 2*i+1)...)
		s.acks(2*i+2, 2*i+1, 2*i+2)
	}
	s.sends(10, 14)
	s.acks(10, 11, 15)
	s.wait(2 * time.Millisecond)
	s.out(full(10, 10)...)
	s.acks(15)
	assert.InDelta(t, recovery.ProbeMargin, s.conn.snd.Flight().ProbeDelay(), float64(time.Millisecond))
}

func TestStackThatWasKeptFromRunningReadsBeforeItProbes(t *testing.T) {
	s := withSACK(t, 0)
	s.sends(0, 1)
	s.Advance(s.clock.Now().Add(50 * time.Millisecond))
	s.silent()
	s.Advance(s.clock.Now().Add(50 * time.Millisecond))
	s.out(full(1, 1)...)
}
