package rtt

import (
	"time"

	"github.com/duet/duet/tcpip/internal/clock"
	"github.com/duet/duet/tcpip/internal/segment"
	"github.com/duet/duet/tcpip/internal/timestamp"
)

const (
	// InitialTimeout applies until the first sample.
	InitialTimeout = time.Second
	// LostSYNTimeout takes its place if a SYN had to be sent again (section 5.7).
	LostSYNTimeout = 3 * time.Second
	// MinVariance is the least that the timeout exceeds the round trip by. As in Linux, it replaces the RFC's floor of one second.
	MinVariance = 200 * time.Millisecond
	// MaxTimeout is Linux's ceiling.
	MaxTimeout = 120 * time.Second
	// MaxBackoff bounds the doublings of the timeout.
	MaxBackoff = 10
)

// Microseconds is a round trip in half the room of a time.Duration. Zero means that it is not known.
type Microseconds int32

// ToMicroseconds converts a sample, and never returns zero.
func ToMicroseconds(d time.Duration) Microseconds {
	return Microseconds(max(min(d, MaxTimeout)/time.Microsecond, 1))
}

// Duration converts m back.
func (m Microseconds) Duration() time.Duration { return time.Duration(m) * time.Microsecond }

// An Estimator times one segment in each round trip, and takes any other samples through [Estimator.Add].
type Estimator struct {
	smoothed, variance time.Duration
	timedAt            clock.Instant // when the segment that is being timed was sent
	timedEnd           segment.Seq
	least              Microseconds
	timing             bool
	synLost            bool
	backoff            uint8
}

// Smoothed is zero before the first sample.
func (e *Estimator) Smoothed() time.Duration { return e.smoothed }

// Variance returns the mean deviation of the samples.
func (e *Estimator) Variance() time.Duration { return e.variance }

// Least returns the shortest sample, or zero before the first.
func (e *Estimator) Least() time.Duration { return e.least.Duration() }

// Timeout returns the retransmission timeout before any backoff.
func (e *Estimator) Timeout() time.Duration {
	switch {
	case e.smoothed != 0:
		return min(e.smoothed+max(4*e.variance, MinVariance), MaxTimeout)
	case e.synLost:
		return LostSYNTimeout
	}
	return InitialTimeout
}

// Backoff returns how often the timeout is doubled.
func (e *Estimator) Backoff() uint8 { return e.backoff }

// OnTimeout doubles the timeout (section 5.5).
func (e *Estimator) OnTimeout() { e.backoff = min(e.backoff+1, MaxBackoff) }

// ResetBackoff undoes the doublings. It should follow a sample.
func (e *Estimator) ResetBackoff() { e.backoff = 0 }

// OnEstablished is told whether the handshake timed out.
func (e *Estimator) OnEstablished(synLost bool) { e.synLost, e.backoff = synLost, 0 }

// Add takes a sample (section 2).
func (e *Estimator) Add(sample time.Duration) {
	sample = max(sample, time.Microsecond)
	if e.least == 0 || sample < e.least.Duration() {
		e.least = ToMicroseconds(sample)
	}
	if e.smoothed == 0 {
		e.smoothed, e.variance = sample, sample/2
		return
	}
	e.variance += ((e.smoothed - sample).Abs() - e.variance) / 4
	e.smoothed += (sample - e.smoothed) / 8
}

// OnSent starts timing a segment of new data, unless another is being timed.
func (e *Estimator) OnSent(end segment.Seq, now clock.Instant) {
	if !e.timing {
		e.timing, e.timedEnd, e.timedAt = true, end, now
	}
}

// StopTiming gives up the segment that is being timed, as a retransmission must (Karn's rule, section 3).
func (e *Estimator) StopTiming() { e.timing = false }

// OnAck learns from an ACK of new data. After a retransmission only the echoed timestamp
// says which copy arrived. An echo of a copy from before lastSent does not count: if
// its ACK was lost, each timeout would become a sample and lengthen the next.
func (e *Estimator) OnAck(g *segment.Segment, stamps *timestamp.State, lastSent, now clock.Instant) {
	if e.timing {
		if !g.Ack.Before(e.timedEnd) {
			e.timing, e.backoff = false, 0
			e.Add(now.Since(e.timedAt))
		}
		return
	}
	age, echoed := stamps.EchoAge(g, now)
	if echoed && (e.backoff > 0 || e.smoothed == 0) && age <= min(MaxTimeout, now.Since(lastSent)+time.Millisecond) {
		e.backoff = 0
		e.Add(max(age, e.Least())) // timestamps are too coarse to show a new least
	}
}
