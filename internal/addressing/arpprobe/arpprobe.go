// Package arpprobe finds out whether another machine on the link has an IPv4 address
// (RFC 5227 section 2.1). A [Check] is handed the time, and has no socket, goroutine
// or clock. One goroutine at a time may call it.
package arpprobe

import (
	"net/netip"
	"time"

	"github.com/duet/duet/nic"
)

// Probes is how many a check sends.
const Probes = 3

// A Prober sends ARP probes and hears the answers.
type Prober interface {
	// Probe reports whether the link took the probe.
	Probe(netip.Addr) (sent bool)
	// Holder returns the machine that has answered the last probe.
	Holder(netip.Addr) (mac nic.MAC, found bool)
}

// A Result is how far a check has come.
type Result uint8

// The results.
const (
	Pending Result = iota
	Free
	Taken
)

// A Check probes one address.
type Check struct {
	Addr netip.Addr
	// Interval is how long an answer to each probe is waited for.
	Interval time.Duration

	// Result is set by Step, and Holder with Taken.
	Result Result
	Holder nic.MAC
	// Next is when Step is due, while the result is Pending.
	Next time.Duration

	sent int
}

// Step does what is due. A probe that the link does not take is tried again, so no address passes unasked.
func (c *Check) Step(now time.Duration, p Prober) {
	if c.Result != Pending || now < c.Next {
		return
	}
	switch holder, found := p.Holder(c.Addr); {
	case found && c.sent > 0:
		c.Result, c.Holder = Taken, holder
	case c.sent == Probes:
		c.Result = Free
	default:
		if p.Probe(c.Addr) {
			c.sent++
		}
		c.Next = now + c.Interval
	}
}
