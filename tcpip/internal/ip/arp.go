package ip

import (
	"cmp"
	"net/netip"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/drop"
	"github.com/duet/duet/tcpip/internal/sibling"
)

// inputARP follows "Packet Reception" in RFC 826.
func (t *Neighbours) inputARP(frame wire.Ethernet, a *sibling.Arrival) {
	l := t.layer
	m, ok := wire.ParseARP(frame.Payload())
	if !ok || wire.IsGroup(m.SenderMAC) {
		l.drops.Add(drop.Malformed)
		return
	}
	if l.Addrs.Owns(m.Sender) || l.role.UsesKernelAddrs() {
		l.drops.Add(drop.NotForUs)
		return
	}
	l.siblings.PassToAll(a)
	forUs := l.Addrs.Owns(m.Target) || l.Adopted.answersFor(m.Target)
	n := t.byAddr[m.Sender]
	if n == nil && forUs && !m.Reply && l.isOnLink(m.Sender) {
		n = t.entry(m.Sender)
	}
	if n != nil {
		n.learn(m.SenderMAC)
	}
	if forUs && !m.Reply && !a.Passed {
		t.sendARP(m.SenderMAC, wire.ARP{Reply: true, Sender: m.Target, Target: m.Sender, TargetMAC: m.SenderMAC})
	}
}

// Probe asks whether another host has an IPv4 address, without claiming it (RFC 5227 section 2.1.1). Lookup gives the answer.
func (t *Neighbours) Probe(addr netip.Addr) {
	if t.layer.awaitsCarrier() {
		return
	}
	t.entry(addr).resolved = false
	t.sendARP(wire.Broadcast, wire.ARP{Sender: netip.IPv4Unspecified(), Target: addr})
}

func (t *Neighbours) askByARP(n *neighbour, directly bool) {
	to := wire.Broadcast
	if directly {
		to = n.mac
	}
	t.sendARP(to, wire.ARP{Sender: cmp.Or(n.waitersAddr(), t.layer.Addrs.SourceOrUnspecified(n.addr)), Target: n.addr})
}

func (t *Neighbours) sendARP(to nic.MAC, m wire.ARP) {
	var room [nic.HeaderLen + wire.ARPLen]byte
	m.SenderMAC = t.layer.Link.info.MAC
	t.layer.Link.send(wire.AppendARPFrame(room[:0], to, m.SenderMAC, m))
}
