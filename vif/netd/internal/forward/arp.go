package forward

import (
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

func (f *Forwarder) inboundARP(frame wire.Ethernet) {
	m, ok := wire.ParseARP(frame.Payload())
	if !ok {
		f.counts[dropMalformed]++
		return
	}
	in := nic.Frame{Data: frame[:nic.HeaderLen+wire.ARPLen]}
	if f.isShared(m.Target) {
		f.tellAskers(m.Sender, m.SenderMAC, false)
	}
	// Only the keeper probes, and the answer to a probe has no target (RFC 5227 section 2.1.1).
	if asked := f.state.keeperAsked.Load(); m.Reply && (m.Target.IsUnspecified() || asked != nil && *asked == m.Sender && f.isShared(m.Target)) {
		f.relay(in.Data, in.Checksum)
	}
	// A program answers for an address of its own, because it may be sending on another link.
	if app := f.dedicated[m.Target]; f.current(app) {
		f.put(app.Queues[0], in)
	} else {
		f.responder.input(in)
	}
}

func (f *Forwarder) outboundARP(app *App, frame wire.Ethernet) counter {
	m, ok := wire.ParseARP(frame.Payload())
	switch to := frame.Dst(); {
	case !ok:
		return dropMalformed
	case m.SenderMAC != f.info.MAC || !f.mayUse(app, m.Sender) || !f.current(app):
		return dropSpoofed
	case !app.isDedicated() && (m.Reply || m.Target == m.Sender):
		return dropForbidden // Only netd may claim the shared address.
	case !m.Reply && m.Target != m.Sender && f.isOurs(m.Target): // The target is one of netd's addresses, and a request on the wire would not come back.
		f.put(app.Queues[0], f.answer(m.Sender, m.Target, f.info.MAC, false))
		return forward
	case to == wire.HandBack || to != wire.Broadcast && wire.IsGroup(to):
		return dropForbidden
	}
	return f.ask(app, m.Sender, m.Target, f.buildARP(frame.Dst(), m))
}

func (f *Forwarder) buildARP(to nic.MAC, m wire.ARP) []byte {
	return wire.AppendARPFrame(f.whole[:0], to, m.SenderMAC, m)
}
