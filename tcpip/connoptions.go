package tcpip

import (
	"time"

	"github.com/duet/duet/tcpip/internal/segment"
)

// connOptions are the settings that few connections have. They are kept in a map of the stack's, so that a Conn stays small.
type connOptions struct {
	marks       Marks
	userTimeout time.Duration
	// stalledSince is when the oldest unacknowledged byte was first seen to be stalledAt. It is Never while there is none.
	stalledSince Instant
	stalledAt    segment.Seq
}

// options returns the connection's entry, which it makes if need be. A closed connection's is not kept.
func (c *Conn) options() *connOptions {
	if c.hasOptions {
		return c.stack.options[c]
	}
	o := &connOptions{stalledSince: Never}
	if c.state != Closed {
		c.stack.options[c], c.hasOptions = o, true
	}
	return o
}

func (c *Conn) dropOptions() {
	if c.hasOptions {
		delete(c.stack.options, c)
		c.hasOptions = false
	}
}

// SetMarks sets the type of service and the time to live of the segments that are sent from now on.
// The ECN field and the don't-fragment bit stay TCP's own.
func (c *Conn) SetMarks(m Marks) {
	const ecnField = 3
	c.options().marks = Marks{TOS: m.TOS &^ ecnField, TTL: m.TTL}
}

// SetUserTimeout bounds how long written data may stay unacknowledged, or unsent for want of a window, before the
// connection fails with ETIMEDOUT (RFC 9293 section 3.8.3). As in Linux, it also replaces the count
// of keep-alive probes. Zero restores the usual limits on retries.
func (c *Conn) SetUserTimeout(timeout time.Duration) {
	c.options().userTimeout = timeout
	c.schedule()
}

func (c *Conn) userTimeout() time.Duration {
	if !c.hasOptions {
		return 0
	}
	return c.options().userTimeout
}

// userTimeoutAt notes any progress since it was last called, and returns when the user timeout passes without more.
func (c *Conn) userTimeoutAt() Instant {
	if !c.hasOptions {
		return Never
	}
	o, flight := c.options(), c.snd.Flight()
	switch {
	case o.userTimeout == 0 || flight.Outstanding() == 0 && c.snd.Unsent() <= 0:
		o.stalledSince = Never
		return Never
	case o.stalledSince == Never || o.stalledAt != flight.Una():
		o.stalledSince, o.stalledAt = c.stack.clock.Now(), flight.Una()
	}
	return o.stalledSince.Add(o.userTimeout)
}
