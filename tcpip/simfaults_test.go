package tcpip

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/duet/duet/nic"
)

// A happening is something that the simulation is there to cover.
type happening uint8

const (
	frameLost happening = iota
	frameReordered
	frameDuplicated
	frameCorrupted
	frameMarked
	frameTooBig
	framePartitioned
	frameDiedWithNetd
	frameForOldLink
	framePassed
	partitioned
	netdCrashed
	linkSwitched
	sequenceWrapped
	windowShut
	memoryRanOut
	cookieSent
	streamOverIPv4
	streamOverIPv6
	streamOfNetdClient
	streamOfSibling
	happenings
)

type tally [happenings]int

func (h happening) String() string {
	return [happenings]string{
		"frames lost", "frames reordered", "frames duplicated", "frames corrupted", "frames marked", "frames in a black hole",
		"frames lost to a partition", "frames lost with netd", "frames for a released link", "frames passed to a sibling",
		"partitions", "netd crashes", "switches", "sequence wraps", "windows shut by a slow reader", "segments refused for memory",
		"SYN cookies",
		"streams over IPv4", "streams over IPv6", "streams from a program behind netd", "streams from a sibling",
	}[h]
}

func (t *tally) String() string {
	var lines strings.Builder
	for h, count := range t {
		fmt.Fprintf(&lines, "\n%12d %v", count, happening(h))
	}
	return lines.String()
}

// A fault strikes once the wire has carried some frames, so that it meets traffic.
type fault struct {
	after  int
	strike func()
}

// An appointment is a later step of a fault.
type appointment struct {
	at   Instant
	keep func()
}

const (
	// longestOutage and patience keep bad luck short of what rightly ends a
	// connection: while one has gone unanswered that often, nothing more is lost by chance.
	longestOutage = 10 * time.Second
	patience      = 4
)

func struggles(c *Conn) bool {
	return max(c.snd.Timeouts(), int(*field[uint8](&c.snd, "unanswered"))) >= patience || c.keepAlive.probes >= patience
}

func (w *simWire) after(d time.Duration, keep func()) {
	w.agenda = append(w.agenda, appointment{w.now.Add(d), keep})
}

// strike runs the faults that are due, one at a time, and returns when the next step is.
func (w *simWire) strike() Instant {
	if len(w.agenda) == 0 && len(w.faults) > 0 && w.faults[0].after <= w.carried && !w.lossless {
		w.faults[0].strike()
		w.faults = w.faults[1:]
	}
	for len(w.agenda) > 0 {
		next := w.agenda[0]
		if next.at > w.now {
			return next.at
		}
		w.agenda = w.agenda[1:]
		next.keep()
	}
	return Never
}

func (w *simWire) plan(after int, strike func()) {
	w.faults = append(w.faults, fault{after, strike})
	slices.SortStableFunc(w.faults, func(a, b fault) int { return a.after - b.after })
}

func (w *simWire) partition(h *simHost, deaf, mute bool, d time.Duration) {
	w.tally[partitioned]++
	h.deaf, h.mute = deaf, mute
	w.after(d, func() { h.deaf, h.mute = false, false })
}

// switchLink makes before it breaks, as package switcher does. What is sent to the old link after the drain is lost.
func (w *simWire) switchLink(h *simHost, to nic.Info, overlap, drain time.Duration) {
	h.other = to
	for _, q := range h.queues {
		q.Expect(to.MAC)
	}
	w.after(overlap, func() {
		w.tally[linkSwitched]++
		h.link, h.other = to, h.link
		for _, q := range h.queues {
			q.Attach(q, to)
		}
		h.queues[0].Announce()
		w.after(drain, func() { h.released, h.other = h.other.MAC, nic.Info{} })
	})
}
