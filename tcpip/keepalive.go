package tcpip

import (
	"math"
	"time"
)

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

// A keepAlive holds its settings in little room, since every connection has one.
type keepAlive struct {
	since          Instant // the last segment from the peer, or the last probe
	idle, interval milliseconds
	count, probes  int16
	enabled        bool
}

type milliseconds int32

func (m milliseconds) duration() time.Duration { return time.Duration(m) * time.Millisecond }

func keepAliveTime(d time.Duration) milliseconds {
	return milliseconds(min(max(d, minKeepAliveTime), maxKeepAliveTime).Milliseconds())
}

func (k *keepAlive) set(to KeepAlive) {
	k.enabled, k.count = to.Enable, int16(min(max(to.Count, 1), math.MaxInt16))
	k.idle, k.interval = keepAliveTime(to.Idle), keepAliveTime(to.Interval)
}

// KeepAlive returns the connection's settings.
func (c *Conn) KeepAlive() KeepAlive {
	k := &c.keepAlive
	return KeepAlive{Enable: k.enabled, Idle: k.idle.duration(), Interval: k.interval.duration(), Count: int(k.count)}
}

// SetKeepAlive changes them. Times are at least a second, and Count at least one.
func (c *Conn) SetKeepAlive(k KeepAlive) {
	c.keepAlive.set(k)
	c.schedule()
}

// onHeard is told of each acceptable segment. It reports whether that has answered a probe, so that the deadline has changed.
func (k *keepAlive) onHeard(now Instant) (wasProbing bool) {
	wasProbing = k.probes > 0
	k.probes, k.since = 0, now
	return wasProbing
}

// onSilence is called at the deadline. It reports whether to send a probe, or else to give up.
func (k *keepAlive) onSilence(now Instant, userTimeout time.Duration) (probe bool) {
	silence := k.idle.duration() + time.Duration(k.probes)*k.interval.duration()
	if userTimeout == 0 && k.probes >= k.count || userTimeout > 0 && k.probes > 0 && silence >= userTimeout || k.probes == math.MaxInt16 {
		return false
	}
	k.probes, k.since = k.probes+1, now
	return true
}

func (k *keepAlive) deadline() Instant {
	wait := k.idle
	if k.probes > 0 {
		wait = k.interval
	}
	return k.since + Instant(wait)*Instant(time.Millisecond)
}

// keepAliveAt returns when the peer is next probed. That is never while another timer watches the peer.
func (c *Conn) keepAliveAt() Instant {
	if !c.keepAlive.enabled || min(c.snd.Flight().TimeoutAt(), c.closeAt) != Never || c.state.Opening() {
		return Never
	}
	return c.keepAlive.deadline()
}
