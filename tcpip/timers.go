//go:build ignore

package tcpip

import (
	"cmp"
	"syscall"
	"time"
)

// RFC 6298, with Linux's floor in place of one second, and Linux's limits.
const (
	initialRTO  = time.Second
	lostSynRTO  = 3 * time.Second
	minVariance = 200 * time.Millisecond
	maxRTO      = 120 * time.Second
	maxBackoff  = 10
	staleRetry  = 10 * time.Millisecond

	maxSynRetries    = 6  // about two minutes
	maxSynAckRetries = 5  // about one
	maxRetries       = 15 // about fifteen
	maxOrphanRetries = 8  // about two
)

// An rttEstimator times one segment in each round trip. A scoreboard gives it more samples.
type rttEstimator struct {
	smoothed, variance time.Duration
	timedAt            Instant
	timedEnd           seq
	least              microseconds // zero before the first sample
	timing             bool
	synLost            bool // so the timeout before the first sample is longer (RFC 6298 section 5.7)
}

func (e *rttEstimator) timeout() time.Duration {
	switch {
	case e.smoothed != 0:
		return min(e.smoothed+max(4*e.variance, minVariance), maxRTO)
	case e.synLost:
		return lostSynRTO
	}
	return initialRTO
}

// add applies RFC 6298 section 2.
func (e *rttEstimator) add(sample time.Duration) {
	sample = max(sample, time.Microsecond)
	if e.least == 0 || sample < e.least.duration() {
		e.least = toMicroseconds(sample)
	}
	if e.smoothed == 0 {
		e.smoothed, e.variance = sample, sample/2
		return
	}
	e.variance += ((e.smoothed - sample).Abs() - e.variance) / 4
	e.smoothed += (sample - e.smoothed) / 8
}

// sampleRTT learns from an ACK of new data. After a retransmission only the
// echoed timestamp says which copy arrived. An echo of an earlier copy does not
// count: if its ACK was lost, each timeout would become a sample and lengthen the next.
func (c *Conn) sampleRTT(g *segment) {
	if e := &c.rtt; e.timing {
		if g.ack.before(e.timedEnd) {
			return
		}
		e.timing = false
		e.add(c.stack.now.since(e.timedAt))
	} else if age, ok := c.echoAge(g); ok && (c.snd.backoff > 0 || e.smoothed == 0) && age <= c.stack.now.since(c.snd.sentAt)+time.Millisecond {
		e.add(max(age, e.least.duration())) // the clock is too coarse to show a new least
	} else {
		return
	}
	c.snd.backoff = 0
}

// startSendTimer times what is in flight or, if nothing is, a shut window.
func (c *Conn) startSendTimer() {
	doublings := max(c.snd.backoff, c.snd.probes)
	c.snd.deadline = c.stack.now.add(min(c.rtt.timeout()<<doublings, maxRTO))
}

func (c *Conn) onSendTimer() {
	snd := &c.snd
	if c.hoards() {
		c.evict()
		return
	}
	snd.deadline = Never
	c.markDue()
	if snd.nxt == snd.una && !c.state.Opening() {
		c.onPersistTimer()
		return
	}
	if !c.state.Opening() && c.probeTail() {
		return
	}
	snd.retries++
	if snd.retries > c.retryLimit() {
		c.timeOut()
		return
	}
	snd.backoff = min(snd.backoff+1, maxBackoff)
	c.stack.stats.Timeouts++
	if hop := c.stack.nextHop(&c.path); hop != nil {
		hop.doubt()
	}
	if c.state.Opening() {
		snd.nxt = snd.una
		return
	}
	c.suspectBlackHole()
	c.recoverFromTimeout()
	snd.overdue = true
}

// onPersistTimer probes a shut window, for as long as the peer answers (RFC
// 9293 section 3.8.6.1). An orphan has no user who could give up, so it does
// so itself once the probes are as far apart as they get (RFC 6429 section 4).
func (c *Conn) onPersistTimer() {
	snd := &c.snd
	snd.unanswered++
	if snd.unanswered > c.retryLimit() || c.orphaned && snd.probes == maxBackoff {
		c.timeOut()
		return
	}
	snd.probes = min(snd.probes+1, maxBackoff)
	snd.overdue, snd.probeDue = snd.window > 0, snd.window == 0
	if snd.overdue {
		snd.peerBuffer = snd.window // it may have shrunk below a segment for good
	}
}

func (c *Conn) retryLimit() uint8 {
	switch {
	case c.listener != nil && c.listener.closed:
		return 0
	case c.listener != nil:
		return maxSynAckRetries
	case c.state.Opening():
		return maxSynRetries
	case c.orphaned:
		return maxOrphanRetries
	}
	return maxRetries
}

func (c *Conn) timeOut() {
	if a := c.adoptee(); a != nil {
		a.reset()
		return
	}
	if !c.state.Opening() {
		c.sendReset()
	}
	c.fail(cmp.Or(syscall.Errno(c.softErr), syscall.ETIMEDOUT))
}
