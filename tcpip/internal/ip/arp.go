//go:build ignore

package ip

import (
	"cmp"
	"net/netip"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

// inputARP follows "Packet Reception" in RFC 826.
func (s *Stack) inputARP(frame wire.Ethernet, a *arrival) {
	m, ok := wire.ParseARP(frame.Payload())
	if !ok || wire.IsGroup(m.SenderMAC) {
		s.drop(DropMalformed)
		return
	}
	if s.owns(m.Sender) || s.config.Role.UsesKernelAddrs() {
		s.drop(DropNotForUs)
		return
	}
	s.passToAll(a)
	forUs := s.owns(m.Target) || s.answersForAdopted(m.Target)
	n := s.neighbours.byAddr[m.Sender]
	if n == nil && forUs && !m.Reply && s.isNeighbour(m.Sender) {
		n = s.neighbour(m.Sender)
	}
	if n != nil {
		n.learn(m.SenderMAC)
	}
	if forUs && !m.Reply && !a.passed {
		s.sendARP(m.SenderMAC, wire.ARP{Reply: true, Sender: m.Target, Target: m.Sender, TargetMAC: m.SenderMAC})
	}
}

// Probe asks whether another host has an IPv4 address, without claiming it (RFC 5227 section 2.1.1).
func (s *Stack) Probe(addr netip.Addr) {
	s.neighbour(addr).resolved = false
	s.sendARP(wire.Broadcast, wire.ARP{Sender: netip.IPv4Unspecified(), Target: addr})
}

// Holder returns the other host that has shown itself at an address since the last Probe for it.
func (s *Stack) Holder(addr netip.Addr) (mac nic.MAC, found bool) {
	if n := s.neighbours.byAddr[addr]; n != nil && n.resolved && n.mac != s.link.MAC {
		return n.mac, true
	}
	return mac, false
}

func (s *Stack) askByARP(n *neighbour, directly bool) {
	to := wire.Broadcast
	if directly {
		to = n.mac
	}
	s.sendARP(to, wire.ARP{Sender: cmp.Or(n.waitersAddr(), s.sourceOrUnspecified(n.addr)), Target: n.addr})
}

func (s *Stack) sendARP(to nic.MAC, m wire.ARP) {
	frame := s.stageFrame(nic.HeaderLen+wire.ARPLen, nic.Offload{})
	if frame == nil {
		s.drop(DropLinkFull)
		return
	}
	frame.Put(to, s.link.MAC, wire.TypeARP)
	m.SenderMAC = s.link.MAC
	m.Put(frame.Payload())
}
