package tcpip

import "time"

// KeepAlive says how a silent peer is probed (RFC 9293 section 3.8.4).
type KeepAlive struct {
	Enable bool
	// Idle is the silence before the first probe, and Interval that between probes.
	Idle, Interval time.Duration
	// Count is the number of unanswered probes that ends the connection.
	Count int
}

// DefaultKeepAlive is that of package net, and of every new connection.
var DefaultKeepAlive = KeepAlive{Enable: true, Idle: 15 * time.Second, Interval: 15 * time.Second, Count: 9}

// Linux's bounds on Idle and Interval. Peers limit their answers to probes, so
// faster ones would give up on a live peer.
const (
	minKeepAliveTime = time.Second
	maxKeepAliveTime = 32767 * time.Second
)

type keepAlive struct {
	KeepAlive
	probes int
	since  Instant // the last segment from the peer, or the last probe
}

// KeepAlive returns the connection's settings.
func (c *Conn) KeepAlive() KeepAlive { return c.keepAlive.KeepAlive }

// SetKeepAlive changes them. Times are at least a second, and Count at least one.
func (c *Conn) SetKeepAlive(k KeepAlive) {
	k.Idle = min(max(k.Idle, minKeepAliveTime), maxKeepAliveTime)
	k.Interval = min(max(k.Interval, minKeepAliveTime), maxKeepAliveTime)
	k.Count = max(k.Count, 1)
	c.keepAlive.KeepAlive = k
	c.schedule()
}

func (c *Conn) heardFromPeer() {
	k := &c.keepAlive
	probing := k.probes > 0
	k.probes, k.since = 0, c.stack.now
	if probing {
		c.schedule()
	}
}

func (c *Conn) keepAliveAt() Instant {
	k := &c.keepAlive
	switch {
	case !k.Enable || c.snd.deadline != Never || c.closeAt != Never || c.state.Opening():
		return Never // another timer is watching the peer
	case k.probes == 0:
		return k.since.add(k.Idle)
	}
	return k.since.add(k.Interval)
}

func (c *Conn) onKeepAlive() {
	k := &c.keepAlive
	if k.probes >= k.Count {
		c.timeOut()
		return
	}
	k.probes, k.since = k.probes+1, c.stack.now
	c.snd.probeDue = true
	c.markDue()
}
