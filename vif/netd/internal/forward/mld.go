package forward

import (
	"net/netip"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip"
)

// joinSolicitedNodes has netd's own stack report the groups in which the dedicated
// addresses are asked for, so that a switch which snoops MLD sends it those questions.
func (f *Forwarder) joinSolicitedNodes() {
	if !f.runsStack || f.state.groups == nil {
		return
	}
	var groups []netip.Addr
	for addr := range f.dedicated {
		if addr.Is6() {
			groups = append(groups, wire.SolicitedNode(addr))
		}
	}
	f.responder.use(func(*tcpip.Stack) { f.state.groups.Set(groups) })
}

func (p *packet) isQuery() bool {
	return p.proto == wire.ProtoICMPv6 && p.src.Is6() && !p.isFragment() && len(p.transport) > 0 && wire.ICMPType(p.transport[0]) == wire.MLDQuery
}

// isReport reports whether p is IGMP or MLD.
func (p *packet) isReport() bool {
	const reportV1, done, reportV2 = 131, 132, 143
	if !p.extended || !p.dst.IsMulticast() {
		return false
	}
	m, ok := p.icmp()
	return p.proto == wire.ProtoIGMP || ok && (m.Type() == reportV1 || m.Type() == done || m.Type() == reportV2)
}

// inboundQuery passes an MLD query to the stacks that answer it: the keeper's for the
// groups that programs have joined, and netd's own for the solicited-node groups.
func (f *Forwarder) inboundQuery(frame wire.Ethernet, p *packet) counter {
	query, ok := wire.ParseMLDQuery(p.transport)
	switch {
	case !ok || wire.IPv6(frame.Payload()).HopLimit() != 1 || !wire.ICMP(p.transport).ChecksumOK6(p.src, p.dst):
		return dropMalformed
	case f.usesHostAddrs():
		return dropNotForUs
	}
	if verdict := f.relay(frame, nic.ChecksumGood); !query.Group.IsUnspecified() && !wire.IsSolicitedNode(query.Group) {
		return verdict
	}
	f.responder.input(nic.Frame{Data: frame, Checksum: nic.ChecksumGood})
	return forward
}
