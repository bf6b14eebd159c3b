package congestion

import (
	"math"
	"time"

	"github.com/duet/duet/tcpip/internal/clock"
	"github.com/duet/duet/tcpip/internal/rtt"
	"github.com/duet/duet/tcpip/internal/segment"
)

// A Controller sizes the congestion window, in bytes. It is told of losses, and takes no part in finding or repairing them.
type Controller struct {
	cwnd, ssthresh int32
	limitedEnd     segment.Seq // ACKs up to here show that the window is in use
	limited        bool        // limitedEnd is valid
	nextSend       clock.Instant

	avoidance cubic
	start     hyStart

	prior struct { // what Undo goes back to
		cwnd, ssthresh int32
		peak           float32
	}
}

const noThreshold = math.MaxInt32

// InitialWindow follows RFC 6928.
func InitialWindow(mss int) int { return min(10*mss, max(2*mss, 14600)) }

// New returns the controller of a connection whose handshake has just ended.
func New(mss int, handshakeWasLossy bool) Controller {
	if handshakeWasLossy { // RFC 6928 section 2
		return Controller{cwnd: int32(mss), ssthresh: noThreshold}
	}
	return Controller{cwnd: int32(InitialWindow(mss)), ssthresh: noThreshold}
}

// Window returns how many bytes may be in flight.
func (c *Controller) Window() int { return int(c.cwnd) }

// InSlowStart reports whether the window is below the slow-start threshold.
func (c *Controller) InSlowStart() bool { return c.cwnd < c.ssthresh }

// SawLoss reports whether the connection has met congestion.
func (c *Controller) SawLoss() bool { return c.avoidance.peak > 0 }

// Limited reports whether the window or the pace has held back data that is not yet acknowledged.
// Only then does an ACK say anything of the window (RFC 9438 section 5.8).
func (c *Controller) Limited() bool { return c.limited }

// OnLimited says that the sender, having sent up to next, had more to send than it was allowed.
func (c *Controller) OnLimited(next segment.Seq) { c.limited, c.limitedEnd = true, next }

// An Ack describes an ACK that shows data to have arrived.
type Ack struct {
	Now       clock.Instant
	Delivered int         // bytes that it acknowledges or SACKs for the first time
	Una       segment.Seq // the oldest byte that it leaves unacknowledged
	MSS       int
	RTT       time.Duration // smoothed
	Reducing  bool          // a reduction for loss or ECN is still in progress
}

// OnAck grows the window. It is called only while the connection is [Controller.Limited].
func (c *Controller) OnAck(a Ack) {
	switch {
	case a.Reducing:
	case c.InSlowStart():
		// Every delivered byte counts, as in Linux, because receivers that join segments send few ACKs.
		c.cwnd = min(c.cwnd+int32(c.start.growth(a.Delivered)), c.ssthresh, segment.MaxWindow)
	default:
		c.cwnd = int32(min(c.avoidance.grow(c.Window(), a.Delivered, a.MSS, a.Now, a.RTT), segment.MaxWindow))
	}
	if !a.Una.Before(c.limitedEnd) {
		c.limited = false
	}
}

// OnRTTSample may end the first slow start. The range is what is outstanding after the ACK that gave the sample.
func (c *Controller) OnRTTSample(sample time.Duration, outstanding segment.Range) {
	if c.ssthresh == noThreshold && c.limited && c.start.sample(rtt.ToMicroseconds(sample), outstanding.Start, outstanding.End) {
		c.ssthresh, c.start = c.cwnd, hyStart{}
	}
}

// OnCongestion lowers the slow-start threshold after a loss or an ECN mark, at most once for each
// window of data (RFC 9438 section 4.6). The window itself comes down by one of the next four methods.
func (c *Controller) OnCongestion(mss int) {
	c.prior.cwnd, c.prior.ssthresh, c.prior.peak = c.cwnd, c.ssthresh, c.avoidance.peak
	c.ssthresh, c.start = int32(max(c.avoidance.reduce(c.Window()), 2*mss)), hyStart{}
}

// CapAtThreshold brings the window down at once, where there is nothing to retransmit.
func (c *Controller) CapAtThreshold() { c.cwnd = min(c.cwnd, c.ssthresh) }

// SetToThreshold is called when fast recovery ends or, for a peer without SACK, begins.
func (c *Controller) SetToThreshold() { c.cwnd = c.ssthresh }

// OnRecoveryAck sets the window after each ACK of fast recovery with SACK. An ACK
// is safe if it moves the cumulative acknowledgement and shows no new loss.
func (c *Controller) OnRecoveryAck(p *PRR, inFlight, delivered, mss int, safe bool) {
	c.cwnd = int32(p.window(inFlight, int(c.ssthresh), delivered, mss, safe))
}

// OnTimeout starts again from one segment (RFC 9438 section 4.8).
func (c *Controller) OnTimeout(mss int) {
	c.cwnd = int32(mss)
	c.avoidance.restart(float32(c.ssthresh))
}

// Undo takes back the last reduction, because nothing was lost after all (RFC 9438 section 4.9).
func (c *Controller) Undo() {
	c.cwnd, c.ssthresh = max(c.cwnd, c.prior.cwnd), max(c.ssthresh, c.prior.ssthresh)
	c.avoidance.restart(c.prior.peak)
}

// OnIdle is called before sending after a pause (RFC 5681 section 4.1). The
// threshold remembers most of the window (RFC 2861 section 3).
func (c *Controller) OnIdle(mss int) {
	c.ssthresh = max(c.ssthresh, c.cwnd-c.cwnd/4)
	c.cwnd, c.start = min(c.cwnd, int32(InitialWindow(mss))), hyStart{}
	c.avoidance.pause()
}
