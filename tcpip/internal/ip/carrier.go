package ip

import (
	"time"

	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/tcpip/internal/clock"
)

// CarrierWait is how long after a layer has got its first link the checks for duplicates wait for a carrier. Opening
// a link resets many devices, and 10GBASE-T then takes several seconds. After it they pass, so that a program still
// starts with its cable out.
const CarrierWait = 10 * time.Second

// An announcement is not acknowledged, and a port may not forward yet when its carrier comes. So it is repeated after
// each of these pauses (RFC 5227 section 2.3).
var announcementPauses = [...]time.Duration{50 * time.Millisecond, time.Second, 2 * time.Second}

// carrier is what a layer knows of its link's wire.
type carrier struct {
	down       bool
	reconnects uint32
	waitUntil  clock.Instant // the end of CarrierWait

	repeats  int // of announcementPauses that have begun
	repeatAt clock.Instant
}

// SetLinkState follows a change of the attached link. If the network may have lost sight of the layer, it announces
// the addresses, begins the unfinished checks for duplicates again, and looks for a router if it has none.
func (l *Layer) SetLinkState(state driver.State) {
	c := &l.carrier
	last := driver.State{Info: l.Link.info, Down: c.down, Reconnects: c.reconnects}
	c.down, c.reconnects = state.Down, state.Reconnects
	l.Attach(l.Link.sink, state.Info)
	if !state.ReconnectedSince(last) {
		return
	}
	l.Addrs.restartChecks()
	l.adverts.solicit()
	c.repeats, c.repeatAt = 0, l.clock.Now()
	l.Expire()
}

// awaitsCarrier reports whether a check for duplicates must wait, because nobody would hear it.
func (l *Layer) awaitsCarrier() bool { return l.carrier.down && l.clock.Now() < l.carrier.waitUntil }

func (l *Layer) repeatAnnouncement() {
	c, now := &l.carrier, l.clock.Now()
	if c.repeatAt > now {
		return
	}
	c.repeatAt = clock.Never
	if c.repeats < len(announcementPauses) {
		c.repeatAt = now.Add(announcementPauses[c.repeats])
		c.repeats++
	}
	l.announce()
}
