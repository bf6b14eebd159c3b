package forward

import (
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

func (p *packet) isND() bool {
	if p.proto != wire.ProtoICMPv6 || p.extended {
		return false
	}
	m, ok := p.icmp()
	return ok && (m.Type() == wire.NeighbourSolicitation || m.Type() == wire.NeighbourAdvertisement)
}

func (f *Forwarder) inboundND(frame wire.Ethernet, p *packet) counter {
	m, ok := wire.ParseND(p.transport)
	if !ok || wire.IPv6(frame.Payload()).HopLimit() != wire.NDHopLimit || !m.SuitsAddresses(p.src, p.dst) || !wire.ICMP(p.transport).ChecksumOK6(p.src, p.dst) {
		return dropMalformed
	}
	// These may show that another machine has an address which the keeper is checking (RFC 4862 section 5.4).
	if !f.isOurs(m.Target) && (p.src.IsUnspecified() || m.Type == wire.NeighbourAdvertisement && p.dst.IsMulticast()) {
		f.relay(frame, nic.ChecksumGood)
	}
	subject := m.Target // This is the address of netd's that the message concerns.
	if m.Type == wire.NeighbourAdvertisement {
		subject = p.dst
		if f.isOurs(m.Target) {
			return dropNotForUs
		}
		if !m.HasMAC() { // The answer to a unicast solicitation may leave the address out.
			m.MAC = frame.Src()
		}
		if f.isShared(p.dst) || p.dst.IsMulticast() {
			f.tellAskers(m.Target, m.MAC, m.Router)
		}
	} else if f.isShared(m.Target) && m.HasMAC() {
		f.tellAskers(p.src, m.MAC, false)
	}
	// A program answers for an address of its own, because it may be sending on another link.
	if app := f.dedicated[subject]; f.current(app) {
		f.put(app.Queues[0], nic.Frame{Data: frame})
	} else {
		f.responder.input(nic.Frame{Data: frame})
	}
	return forward
}

// outboundND rebuilds a program's neighbour discovery message. It uses only the type, the addresses and two flags of
// the original.
func (f *Forwarder) outboundND(app *App, p *checked) counter {
	m, ok := wire.ParseND(p.transport)
	asks, to, group := m.Type == wire.NeighbourSolicitation, p.header.Dst(), wire.AllNodes
	if ok && asks {
		group = wire.SolicitedNode(m.Target)
	}
	switch {
	case !ok || len(p.header) != p.frame.Len() || !m.SuitsAddresses(p.src, p.dst):
		return dropMalformed
	case !f.mayUse(app, p.src) || !f.current(app) || m.HasMAC() && m.MAC != f.info.MAC || !asks && !f.mayUse(app, m.Target):
		return dropSpoofed
	case m.Router || !app.isDedicated() && (!asks || m.Target == p.src):
		return dropForbidden // Only netd may claim the shared address.
	case asks && f.isOurs(m.Target): // The target is one of netd's addresses, and a solicitation on the wire would not come back.
		f.put(app.Queues[0], f.answer(p.src, m.Target, f.info.MAC, false))
		return forward
	case p.dst == group:
		to = wire.GroupMAC(group)
	case !wire.IsUnicast(p.dst) || to == wire.HandBack || wire.IsGroup(to):
		return dropForbidden
	}
	return f.ask(app, p.src, m.Target, wire.AppendNDFrame(f.whole[:0], to, f.info.MAC, p.src, p.dst, m))
}
