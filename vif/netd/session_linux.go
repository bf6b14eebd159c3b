package netd

import (
	"strings"
	"time"
	"unicode"

	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/portmap"
	"github.com/duet/duet/vif/netd/internal/registry"
)

// A session is an attached application.
type session struct {
	caller
	tenant   *registry.Tenant
	rings    rings
	loops    int // that the rings were made for
	drops    map[string]uint64
	interest *control.Interest // replaced, never changed
	recalled bool
	draining bool // the application has died, and its last frames have yet to leave
	ended    chan struct{}
	news     chan struct{} // the network or the steering has changed

	outcome chan control.Outcome // not nil while an order to switch is out
	load    float64
	loadAt  time.Time
}

func newSession(c caller, r rings, loops int) *session {
	return &session{caller: c, rings: r, loops: loops, drops: map[string]uint64{}, ended: make(chan struct{}), news: make(chan struct{}, 1)}
}

// recall makes the application attach again, and holds its ports until it has.
func (s *session) recall() {
	s.recalled = true
	_ = s.SetReadDeadline(time.Unix(1, 0))
}

// A sessionTable has the sessions of all attached programs and finishers.
type sessionTable map[portmap.Slot]*session

func (t sessionTable) recallAll() {
	for _, s := range t {
		s.recall()
	}
}

// notifyAll has each session send the network and the steering again.
func (t sessionTable) notifyAll() {
	for _, s := range t {
		post(s.news)
	}
}

// printableText keeps what an application says from being anything but text in logs and terminals.
func printableText(name string, limit int) string {
	name = strings.ToValidUTF8(name[:min(len(name), limit)], "")
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return '?'
		}
		return r
	}, name)
}

func post(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
