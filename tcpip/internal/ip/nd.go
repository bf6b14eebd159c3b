package ip

import (
	"cmp"
	"net/netip"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/drop"
	"github.com/duet/duet/tcpip/internal/sibling"
)

// inputND takes a neighbour solicitation or advertisement (RFC 4861 section 7.2).
func (t *Neighbours) inputND(p *Packet) {
	l := t.layer
	m, ok := wire.ParseND(p.Payload)
	from := wire.Ethernet(p.Data).Src()
	if !ok || !m.SuitsAddresses(p.Src, p.Dst) || wire.IsGroup(from) {
		l.drops.Add(drop.Malformed)
		return
	}
	ours, asks := l.Addrs.find(m.Target), m.Type == wire.NeighbourSolicitation
	switch {
	case asks && !l.Addrs.Owns(m.Target) && !p.Src.IsUnspecified() && l.Adopted.answersFor(m.Target):
		t.inputSolicitation(p, from, m)
	case l.role.UsesKernelAddrs(), ours == nil && asks:
		l.drops.Add(drop.NotForUs)
	case ours == nil:
		l.siblings.PassToAll(&p.Arrival)
		t.inputAdvertisement(m)
	case !asks || p.Src.IsUnspecified() && from != l.Link.info.MAC: // some links bring back our own solicitation
		t.inputClaim(ours, asks, &p.Arrival)
	case ours.state == usable && !p.Src.IsUnspecified():
		t.inputSolicitation(p, from, m)
	default:
		l.drops.Add(drop.Unacceptable)
	}
}

// inputClaim is for another host that has an address of ours, or asks in order to take it (RFC 4862
// sections 5.4.3 and 5.4.4). Siblings' checks do not end at the same instant, so the first sibling decides for all.
func (t *Neighbours) inputClaim(ours *address, asks bool, a *sibling.Arrival) {
	switch l := t.layer; {
	case !l.siblings.IsFirst() && !a.Passed:
		l.siblings.PassTo(0, a)
	case !l.siblings.IsFirst() && ours.state != duplicate: // the first sibling has decided
		l.Addrs.onDuplicate(ours)
	case ours.tentative():
		l.siblings.PassToAll(&sibling.Arrival{Frame: a.Frame})
		l.Addrs.onDuplicate(ours)
	case ours.state == usable && asks && l.role.AnswersForAddrs():
		t.announce(ours.prefix.Addr())
	default:
		l.drops.Add(drop.Unacceptable)
	}
}

// inputSolicitation follows sections 7.2.3 and 7.2.4.
func (t *Neighbours) inputSolicitation(p *Packet, from nic.MAC, m wire.ND) {
	l := t.layer
	l.siblings.PassToAll(&p.Arrival)
	if m.HasMAC() && l.isOnLink(p.Src) && !l.Addrs.Owns(p.Src) {
		t.entry(p.Src).learn(m.MAC)
	}
	if !p.Passed && l.role.AnswersForAddrs() {
		answer := wire.ND{Type: wire.NeighbourAdvertisement, Target: m.Target, MAC: l.Link.info.MAC, Solicited: true, Override: true}
		t.sendND(cmp.Or(m.MAC, from), m.Target, p.Src, answer)
	}
}

// inputAdvertisement follows section 7.2.5.
func (t *Neighbours) inputAdvertisement(m wire.ND) {
	n := t.byAddr[m.Target]
	if n == nil || !n.resolved && !m.HasMAC() {
		t.layer.drops.Add(drop.NotForUs)
		return
	}
	mac := cmp.Or(m.MAC, n.mac)
	if n.resolved && mac != n.mac && !m.Override {
		n.doubt()
		return
	}
	if !n.resolved || mac != n.mac || m.Solicited {
		n.learn(mac)
	}
	if !m.Router && t.layer.routes.routers[m.Target] {
		t.layer.adverts.forgetRouter(m.Target)
	}
}

func (t *Neighbours) askByND(n *neighbour, directly bool) {
	l, to, mac := t.layer, n.addr, n.mac
	if !directly {
		to = wire.SolicitedNode(n.addr)
		mac = wire.GroupMAC(to)
	}
	if from := cmp.Or(n.waitersAddr(), l.Addrs.source6(n.addr), l.Adopted.source6(), l.Addrs.LinkLocal()); !from.IsUnspecified() {
		t.sendND(mac, from, to, wire.ND{Type: wire.NeighbourSolicitation, Target: n.addr, MAC: l.Link.info.MAC})
	}
}

// askForDuplicate sends the solicitation of duplicate address detection (RFC 4862 section 5.4.2).
func (t *Neighbours) askForDuplicate(addr netip.Addr) (sent bool) {
	group := wire.SolicitedNode(addr)
	return t.sendND(wire.GroupMAC(group), netip.IPv6Unspecified(), group, wire.ND{Type: wire.NeighbourSolicitation, Target: addr})
}

func (t *Neighbours) sendND(to nic.MAC, src, dst netip.Addr, m wire.ND) (sent bool) {
	var room [nic.HeaderLen + 2*wire.IPv6Len]byte
	return t.layer.Link.send(wire.AppendNDFrame(room[:0], to, t.layer.Link.info.MAC, src, dst, m))
}
