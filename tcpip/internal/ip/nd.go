//go:build ignore

package ip

import (
	"cmp"
	"net/netip"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

// inputND takes a neighbour solicitation or advertisement (RFC 4861 section 7.2).
func (s *Stack) inputND(packet *ipPacket, a *arrival) {
	m, ok := wire.ParseND(packet.payload)
	sender := wire.Ethernet(a.Data).Src()
	if !ok || !m.SuitsAddresses(packet.src, packet.dst) || wire.IsGroup(sender) {
		s.drop(DropMalformed)
		return
	}
	ours, asks := s.address(m.Target), m.Type == wire.NeighbourSolicitation
	switch {
	case asks && !s.owns(m.Target) && !packet.src.IsUnspecified() && s.answersForAdopted(m.Target):
		s.passToAll(a)
		s.inputSolicitation(packet.src, sender, m, a)
	case s.config.Role.UsesKernelAddrs(), ours == nil && asks:
		s.drop(DropNotForUs)
	case ours == nil:
		s.passToAll(a)
		s.learnFromAdvertisement(m)
	case !asks || packet.src.IsUnspecified() && sender != s.link.MAC: // some links bring back our own question
		s.inputClaim(ours, asks, a)
	case ours.state == usable && !packet.src.IsUnspecified():
		s.passToAll(a)
		s.inputSolicitation(packet.src, sender, m, a)
	default:
		s.drop(DropUnacceptable)
	}
}

// inputClaim is for another host that has an address of ours, or asks in order to take it (RFC 4862
// sections 5.4.3 and 5.4.4). Siblings' checks do not end at the same instant, so the one that leads decides for all.
func (s *Stack) inputClaim(ours *address, asks bool, a *arrival) {
	switch {
	case !s.leads() && !a.passed:
		s.passTo(0, a)
	case !s.leads() && ours.state != duplicate: // passed on by the leader
		s.onDuplicate(ours)
	case ours.tentative():
		s.passToAll(&arrival{Frame: a.Frame})
		s.onDuplicate(ours)
	case ours.state == usable && asks && s.config.Role.AnswersForAddrs():
		s.advertiseToAll(ours.prefix.Addr())
	default:
		s.drop(DropUnacceptable)
	}
}

// inputSolicitation follows sections 7.2.3 and 7.2.4.
func (s *Stack) inputSolicitation(from netip.Addr, sender nic.MAC, m wire.ND, a *arrival) {
	if m.HasMAC() && s.isNeighbour(from) && !s.owns(from) {
		s.neighbour(from).learn(m.MAC)
	}
	if !a.passed && s.config.Role.AnswersForAddrs() {
		s.sendND(cmp.Or(m.MAC, sender), m.Target, from, wire.ND{Type: wire.NeighbourAdvertisement, Target: m.Target, MAC: s.link.MAC, Solicited: true, Override: true})
	}
}

// learnFromAdvertisement follows section 7.2.5.
func (s *Stack) learnFromAdvertisement(m wire.ND) {
	n := s.neighbours.byAddr[m.Target]
	if n == nil || !n.resolved && !m.HasMAC() {
		s.drop(DropNotForUs)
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
	if !m.Router && s.net.routes.routers[m.Target] {
		s.forgetRouter(m.Target)
	}
}

func (s *Stack) advertiseToAll(addr netip.Addr) {
	s.sendND(wire.GroupMAC(wire.AllNodes), addr, wire.AllNodes, wire.ND{Type: wire.NeighbourAdvertisement, Target: addr, MAC: s.link.MAC, Override: true})
}

func (s *Stack) askByND(n *neighbour, directly bool) {
	to, mac := n.addr, n.mac
	if !directly {
		to = wire.SolicitedNode(n.addr)
		mac = wire.GroupMAC(to)
	}
	if from := cmp.Or(n.waitersAddr(), s.source6(n.addr), s.adoption.source6(), s.linkLocalSource()); !from.IsUnspecified() {
		s.sendND(mac, from, to, wire.ND{Type: wire.NeighbourSolicitation, Target: n.addr, MAC: s.link.MAC})
	}
}

// askForHolder sends the question of duplicate address detection (RFC 4862 section 5.4.2).
func (s *Stack) askForHolder(addr netip.Addr) (sent bool) {
	group := wire.SolicitedNode(addr)
	return s.sendND(wire.GroupMAC(group), netip.IPv6Unspecified(), group, wire.ND{Type: wire.NeighbourSolicitation, Target: addr})
}

func (s *Stack) sendND(to nic.MAC, src, dst netip.Addr, m wire.ND) (sent bool) {
	packet := wire.IPv6(m.Append(make([]byte, wire.IPv6Len, 2*wire.IPv6Len)))
	packet.Put(src, dst, wire.ProtoICMPv6, len(packet))
	packet.SetHopLimit(wire.NDHopLimit)
	wire.ICMP(packet.Payload()).SetChecksum6(src, dst)
	return s.sendFrame(to, wire.TypeIPv6, packet)
}
