package tcpip

import (
	"cmp"
	"syscall"

	"github.com/duet/duet/tcpip/internal/rtt"
)

// How many timeouts in a row end a connection. These are Linux's limits.
const (
	maxSynRetries    = 6  // about two minutes
	maxSynAckRetries = 5  // about one
	maxRetries       = 15 // about fifteen
	maxOrphanRetries = 8  // about two
)

// maxTimedRetries takes the place of those under a user timeout. It allows about eight hours.
const maxTimedRetries = 250

// schedule sets the connection's one timer. It is called whenever a deadline may have moved closer.
func (c *Conn) schedule() {
	if flight := c.snd.Flight(); c.state != Closed {
		c.stack.clock.FireBy(&c.timer, min(flight.TimeoutAt(), flight.AlarmAt(), c.snd.PaceAt(), c.rcv.AckAt(), c.closeAt, c.keepAliveAt(), c.userTimeoutAt()))
	}
}

// A connTimer is a Conn as the owner of its timer. It is a type of its own so that Expire is no part of Conn's API.
type connTimer Conn

// Expire deals with each deadline that has passed.
func (t *connTimer) Expire() {
	c := (*Conn)(t)
	s, flight, now := c.stack, c.snd.Flight(), c.stack.clock.Now()
	if c.rcv.AckAt() <= now {
		c.rcv.OnAckTimer()
		c.ackSoon()
	}
	if c.snd.PaceAt() <= now {
		c.snd.OnPaceTimer()
		c.markDue()
	}
	if flight.AlarmAt() <= now {
		flight.OnAlarm(c.env(c.mss()))
		c.markDue()
	}
	switch {
	case c.closeAt <= now && (c.state.Draining() || c.adoptee().lastToAnswer()):
		c.timeOut()
	case c.closeAt <= now:
		c.finish()
	case c.userTimeoutAt() <= now:
		c.timeOut()
	case flight.TimeoutAt() <= now && isStalledOrphan(c):
		evict(c)
	case flight.TimeoutAt() <= now:
		c.onSendTimer()
	case c.keepAliveAt() > now:
	case c.keepAlive.onSilence(now, c.userTimeout()):
		c.snd.SetProbeDue(true)
		c.markDue()
	default:
		c.timeOut()
	}
	if c.stamps.TakeJump() {
		c.record.SetStampOffset(s.pool.Arena(), c.stamps.Offset(now))
	}
	c.schedule()
}

// onSendTimer is for the retransmission timer or, if nothing is outstanding, the persist timer.
func (c *Conn) onSendTimer() {
	s, snd, flight, opening := c.stack, &c.snd, c.snd.Flight(), c.state.Opening()
	flight.SetTimeoutAt(Never)
	c.markDue()
	switch {
	case !opening && flight.Outstanding() == 0:
		// A closed window is probed for as long as the peer answers. An orphan has no user who could give
		// up, so it does so itself once the probes are as far apart as they get (RFC 6429 section 4).
		if c.orphaned && flight.WindowBackoff() == rtt.MaxBackoff || !snd.OnPersistTimer(c.retryLimit()) {
			c.timeOut()
		}
	case !opening && flight.RequestProbe(s.clock.Now()):
	case !snd.CountTimeout(c.retryLimit()):
		c.timeOut()
	default:
		s.stats.Timeouts++
		s.ip.Doubt(&c.path)
		if opening {
			flight.SetSYNSent(false)
			return
		}
		snd.SuspectBlackHole(c.sizes(), s.clock.Now())
		snd.OnTimeout(c.env(c.mss()))
	}
}

func (c *Conn) retryLimit() int {
	switch {
	case c.listener != nil && c.listener.closed:
		return 0
	case c.listener != nil:
		return maxSynAckRetries
	case c.userTimeout() > 0 && !c.orphaned:
		return maxTimedRetries
	case c.state.Opening():
		return maxSynRetries
	case c.orphaned:
		return maxOrphanRetries
	}
	return maxRetries
}

// timeOut gives up on the peer.
func (c *Conn) timeOut() {
	if a := c.adoptee(); a != nil {
		a.reset()
		return
	}
	if !c.state.Opening() {
		c.stack.resets.reset(c)
	}
	c.fail(cmp.Or(syscall.Errno(c.softErr), syscall.ETIMEDOUT))
}
