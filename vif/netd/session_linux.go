package netd

import (
	"strings"
	"time"
	"unicode"

	"github.com/duet/duet/internal/system/notify"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/portmap"
	"github.com/duet/duet/vif/netd/internal/registry"
)

// A session is the connection of an attached program or finisher.
type session struct {
	caller
	tenant       *registry.Tenant
	rings        rings
	loops        int // It is the number of the forwarder's loops when the rings were made.
	drops        map[string]uint64
	subscription *control.Subscription // It is replaced, never changed.
	mustReattach bool
	draining     bool // The program has died, and its last frames have yet to be sent.
	ended        chan struct{}
	changed      chan struct{} // It signals that the network or the steering has changed.

	outcome chan control.Outcome // It is not nil while the keeper waits for the outcome of an order to switch.
	load    float64
	loadAt  time.Time
}

func newSession(c caller, r rings, loops int) *session {
	return &session{caller: c, rings: r, loops: loops, drops: map[string]uint64{}, ended: make(chan struct{}), changed: make(chan struct{}, 1)}
}

// forceReattach ends the session, so that the program attaches again. The keeper holds its ports until it has.
func (s *session) forceReattach() {
	s.mustReattach = true
	_ = s.SetReadDeadline(time.Unix(1, 0))
}

// A sessionTable has the sessions of all attached programs and finishers.
type sessionTable map[portmap.Slot]*session

func (t sessionTable) forceReattachAll() {
	for _, s := range t {
		s.forceReattach()
	}
}

// notifyAll has each session send the network and the steering again.
func (t sessionTable) notifyAll() {
	for _, s := range t {
		notify.Send(s.changed)
	}
}

// printableText shortens text from a program, and replaces the characters that could break a log line or control a
// terminal.
func printableText(name string, limit int) string {
	name = strings.ToValidUTF8(name[:min(len(name), limit)], "")
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return '?'
		}
		return r
	}, name)
}
