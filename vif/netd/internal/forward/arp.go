package forward

import (
	"net/netip"
	"slices"
	"time"

	"github.com/duet/duet/internal/wire"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/vif/netd/internal/portmap"
)

const (
	// An application may send maxQuestions ARP messages in a questionPeriod, and an answer is awaited for up to two.
	questionPeriod = time.Second
	maxQuestions   = 4096
)

type questions struct {
	count int
	since time.Duration
}

// An asker is an application, as every forwarder knows it.
type asker struct {
	slot       portmap.Slot
	generation uint32
}

// askers remembers who asked for each address, so that nobody else learns whom they talk to.
type askers struct {
	recent, older map[netip.Addr][]asker
	since         time.Duration
}

func (a *askers) add(target netip.Addr, app asker, now time.Duration) {
	if a.recent == nil || now-a.since >= questionPeriod {
		a.recent, a.older, a.since = map[netip.Addr][]asker{}, a.recent, now
	}
	if !slices.Contains(a.recent[target], app) {
		a.recent[target] = append(a.recent[target], app)
	}
}

func (a *askers) take(target netip.Addr) []asker {
	apps := a.recent[target]
	for _, app := range a.older[target] {
		if !slices.Contains(apps, app) {
			apps = append(apps, app)
		}
	}
	delete(a.recent, target)
	delete(a.older, target)
	return apps
}

func (f *Forwarder) inboundARP(frame wire.Ethernet) {
	m, ok := wire.ParseARP(frame.Payload())
	if !ok {
		f.counts[dropMalformed]++
		return
	}
	in := nic.Frame{Data: frame[:nic.HeaderLen+wire.ARPLen]}
	if m.Target == f.config.Addr.Addr() {
		f.commons.mu.Lock()
		askers := f.commons.askers.take(m.Sender)
		f.commons.mu.Unlock()
		for _, a := range askers {
			if app := f.apps[a.slot]; f.current(app) && app.Generation == a.generation {
				f.put(app.Queues[0], f.asAnswer(m))
			}
		}
	}
	// An application answers for an address of its own, because it may be sending on another link.
	if app := f.dedicated[m.Target]; f.current(app) {
		f.put(app.Queues[0], in)
	} else {
		f.host.input(in)
	}
}

// asAnswer rewrites a neighbour's message as a reply, since an application that was shown a question would answer it.
func (f *Forwarder) asAnswer(m wire.ARP) nic.Frame {
	frame := wire.Ethernet(f.whole[:nic.HeaderLen+wire.ARPLen])
	frame.Put(f.info.MAC, m.SenderMAC, wire.TypeARP)
	m.Reply, m.TargetMAC = true, f.info.MAC
	m.Put(frame.Payload())
	return nic.Frame{Data: frame}
}

// outboundARP builds the frame anew from what was checked.
func (f *Forwarder) outboundARP(app *App, frame wire.Ethernet) counter {
	m, ok := wire.ParseARP(frame.Payload())
	switch {
	case !ok:
		return dropMalformed
	case m.SenderMAC != f.info.MAC || m.Sender != app.Addr || !f.current(app):
		return dropSpoofed
	case !app.dedicated && (m.Reply || m.Target == m.Sender):
		return dropForbidden // the shared address is netd's to claim
	}
	if f.now-app.questions.since >= questionPeriod {
		app.questions = questions{since: f.now}
	}
	if app.questions.count >= maxQuestions {
		return dropARPFlood
	}
	if !m.Reply && m.Target != m.Sender && f.isOurs(m.Target) {
		f.put(app.Queues[0], f.answerForOurs(m))
		return forward
	}
	if to := frame.Dst(); to == wire.HandBack || to != wire.Broadcast && wire.IsGroup(to) {
		return dropForbidden
	}
	out := f.nics[0].Stage(nic.HeaderLen+wire.ARPLen, nic.Offload{})
	if out == nil {
		return dropLinkFull
	}
	f.putARP(out, frame.Dst(), m)
	f.counts[sent]++
	if app.questions.count++; !app.dedicated {
		f.commons.mu.Lock()
		f.commons.askers.add(m.Target, asker{app.Slot, app.Generation}, f.now)
		f.commons.mu.Unlock()
	}
	return forward
}

// answerForOurs answers a question from one of the server's addresses about
// another, which the wire would not bring back.
func (f *Forwarder) answerForOurs(question wire.ARP) nic.Frame {
	frame := f.whole[:nic.HeaderLen+wire.ARPLen]
	f.putARP(frame, f.info.MAC, wire.ARP{Reply: true, Sender: question.Target, Target: question.Sender, TargetMAC: f.info.MAC})
	return nic.Frame{Data: frame}
}

func (f *Forwarder) putARP(frame wire.Ethernet, to nic.MAC, m wire.ARP) {
	frame.Put(to, f.info.MAC, wire.TypeARP)
	m.SenderMAC = f.info.MAC
	m.Put(frame.Payload())
}
