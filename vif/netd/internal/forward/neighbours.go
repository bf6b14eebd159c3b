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
	// A program may send maxRequests ARP and neighbour discovery messages in each requestPeriod. netd waits up to two
	// periods for an answer.
	requestPeriod = time.Second
	maxRequests   = 4096
)

type requestLimiter struct {
	count int
	since time.Duration
}

func (q *requestLimiter) allow(now time.Duration) bool {
	if now-q.since >= requestPeriod {
		*q = requestLimiter{since: now}
	}
	return q.count < maxRequests
}

// An asker is a program that waits for a neighbour's hardware address, and the address from which it asked. It is
// named by its slot, because each sibling has an App of its own.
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
	if a.recent == nil || now-a.since >= requestPeriod {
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

// ask sends a program's request for target, or its announcement of its own address. The message is one that netd has
// rebuilt.
func (f *Forwarder) ask(app *App, from, target netip.Addr, message []byte) counter {
	if !app.requests.allow(f.now) {
		return dropARPFlood
	}
	// Room is found before anything is recorded or counted, because a request that finds none is read again later, when
	// the program may have changed it.
	var room []byte
	if !f.usesHostAddrs() {
		if room = f.nics[0].Stage(len(message), nic.Offload{}); room == nil {
			return dropLinkFull
		}
	}
	if !app.isDedicated() {
		// The asker is recorded before the request is flushed, or a sibling might receive the answer first.
		f.state.mu.Lock()
		f.state.askers.add(target, asker{app.Slot, app.Generation, from}, f.now)
		f.state.mu.Unlock()
	}
	if f.usesHostAddrs() {
		f.config.Solicit(target)
	} else {
		copy(room, message)
		f.counts[sent]++
	}
	app.requests.count++
	return forward
}

// tellAskers sends a neighbour's hardware address to the programs that asked for it. It always sends a reply, even if
// netd learnt the address from a request, because a program would answer a request.
func (f *Forwarder) tellAskers(neighbour netip.Addr, mac nic.MAC, router bool) {
	f.state.mu.Lock()
	askers := f.state.askers.take(neighbour)
	f.state.mu.Unlock()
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
		f.responder.use(func(s *tcpip.Stack) { s.SetNeighbour(addr, mac) })
	}
}
