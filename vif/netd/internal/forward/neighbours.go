package forward

import (
	"net/netip"
	"slices"
	"time"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip"
	"github.com/duet/duet/vif/netd/internal/portmap"
)

const (
	// An application may send maxQuestions ARP and neighbour discovery messages
	// in a questionPeriod, and an answer is awaited for up to two.
	questionPeriod = time.Second
	maxQuestions   = 4096
)

type questions struct {
	count int
	since time.Duration
}

func (q *questions) allow(now time.Duration) bool {
	if now-q.since >= questionPeriod {
		*q = questions{since: now}
	}
	return q.count < maxQuestions
}

// An asker is an application, as every forwarder knows it, and the address that it asked from.
type asker struct {
	slot       portmap.Slot
	generation uint32
	addr       netip.Addr
}

// askers remembers who asked for each address, so that nobody else learns whom they talk to.
type askers struct {
	recent, older map[netip.Addr][]asker
	since         time.Duration
}

func (a *askers) add(target netip.Addr, who asker, now time.Duration) {
	if a.recent == nil || now-a.since >= questionPeriod {
		a.recent, a.older, a.since = map[netip.Addr][]asker{}, a.recent, now
	}
	if !slices.Contains(a.recent[target], who) {
		a.recent[target] = append(a.recent[target], who)
	}
}

func (a *askers) take(target netip.Addr) []asker {
	all := a.recent[target]
	for _, who := range a.older[target] {
		if !slices.Contains(all, who) {
			all = append(all, who)
		}
	}
	delete(a.recent, target)
	delete(a.older, target)
	return all
}

// ask sends on an application's question about target, or its own announcement, which netd has built anew.
func (f *Forwarder) ask(app *App, from, target netip.Addr, message []byte) counter {
	if !app.questions.allow(f.now) {
		return dropARPFlood
	}
	// Before anything is noted: a question that finds no room is tried again, perhaps rewritten, and is not counted.
	var room []byte
	if !f.isBorrowed() {
		if room = f.nics[0].Stage(len(message), nic.Offload{}); room == nil {
			return dropLinkFull
		}
	}
	if !app.isDedicated() {
		// Before it leaves, or another forwarder might have the answer before this.
		f.commons.mu.Lock()
		f.commons.askers.add(target, asker{app.Slot, app.Generation, from}, f.now)
		f.commons.mu.Unlock()
	}
	if f.isBorrowed() {
		f.config.Solicit(target)
	} else {
		copy(room, message)
		f.counts[sent]++
	}
	app.questions.count++
	return forward
}

// tellAskers always sends a reply, since an application that was shown a question would answer it.
func (f *Forwarder) tellAskers(neighbour netip.Addr, mac nic.MAC, router bool) {
	f.commons.mu.Lock()
	askers := f.commons.askers.take(neighbour)
	f.commons.mu.Unlock()
	for _, who := range askers {
		if app := f.apps[who.slot]; f.current(app) && app.Generation == who.generation {
			f.put(app.Queues[0], f.answer(who.addr, neighbour, mac, router))
		}
	}
}

// answer builds the reply to a question from one of the server's addresses.
func (f *Forwarder) answer(from, neighbour netip.Addr, mac nic.MAC, router bool) nic.Frame {
	if neighbour.Is4() {
		return nic.Frame{Data: f.buildARP(f.info.MAC, wire.ARP{Reply: true, Sender: neighbour, SenderMAC: mac, Target: from, TargetMAC: f.info.MAC})}
	}
	m := wire.ND{Type: wire.NeighbourAdvertisement, Target: neighbour, MAC: mac, Router: router, Solicited: true, Override: true}
	return nic.Frame{Data: wire.AppendNDFrame(f.whole[:0], f.info.MAC, mac, neighbour, from, m)}
}

// SetNeighbour passes on what the host knows of a neighbour, between turns. One sibling is enough.
func (f *Forwarder) SetNeighbour(addr netip.Addr, mac nic.MAC) {
	if f.nics != nil {
		f.tellAskers(addr, mac, false)
		f.publish()
		f.host.use(func(s *tcpip.Stack) { s.SetNeighbour(addr, mac) })
	}
}
