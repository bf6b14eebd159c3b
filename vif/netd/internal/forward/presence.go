package forward

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

const (
	// reportInterval is the least time between two reports of every group.
	reportInterval = time.Second
	// recordsPerReport keeps a report within the least MTU.
	recordsPerReport = 60
)

// reports is the state of the reports of solicited-node groups. The commons' lock guards it.
type reports struct {
	reportDue  bool
	dialect    wire.Dialect
	nextReport time.Duration
}

// introduce joins the groups of some addresses.
func (f *Forwarder) introduce(addrs []netip.Addr) {
	if !f.keepsTime || f.isBorrowed() || !slices.ContainsFunc(addrs, netip.Addr.Is6) {
		return
	}
	c := f.commons
	c.mu.Lock()
	defer c.mu.Unlock()
	f.report(wire.Joined, addrs)
	c.reports.reportDue = true // again, in case it was lost (RFC 3810 section 6.1)
	c.reports.nextReport = max(c.reports.nextReport, f.now+reportInterval)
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

// inboundQuery answers with every group, if the query concerns any.
func (f *Forwarder) inboundQuery(frame wire.Ethernet, p *packet) counter {
	query, ok := wire.ParseMLDQuery(p.transport)
	switch {
	case !ok || wire.IPv6(frame.Payload()).HopLimit() != 1 || !wire.ICMP(p.transport).ChecksumOK6(p.src, p.dst):
		return dropMalformed
	case f.isBorrowed():
		return dropNotForUs
	}
	// The keeper answers for the applications' groups.
	if verdict := f.relay(frame, nic.ChecksumGood); !query.Group.IsUnspecified() && !wire.IsSolicitedNode(query.Group) {
		return verdict
	}
	f.commons.mu.Lock()
	defer f.commons.mu.Unlock()
	f.commons.reports.reportDue, f.commons.reports.dialect = true, query.Dialect
	return forward
}

// reportIfDue is called with the commons' lock.
func (f *Forwarder) reportIfDue() {
	if p := &f.commons.reports; p.reportDue && f.now >= p.nextReport {
		p.reportDue, p.nextReport = false, f.now+reportInterval
		f.report(wire.IsMember, slices.AppendSeq(slices.Clone(f.shared), maps.Keys(f.dedicated)))
	}
}

// report is called with the commons' lock.
func (f *Forwarder) report(kind wire.RecordType, addrs []netip.Addr) {
	var records []wire.Record
	for _, addr := range addrs {
		if addr.Is6() {
			records = append(records, wire.Record{Type: kind, Group: wire.SolicitedNode(addr)})
		}
	}
	dialect, size, mac := f.commons.reports.dialect, recordsPerReport, f.info.MAC
	if dialect != wire.Records {
		size = 1
	}
	// Switches heed only a link-local source. Nothing is ever sent back to it.
	src := netip.AddrFrom16([16]byte{0xfe, 0x80, 8: mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]})
	for some := range slices.Chunk(records, size) {
		packet, dst := wire.ReportPacket(dialect, src, some)
		frame := wire.Ethernet(append(f.whole[:nic.HeaderLen], packet...))
		frame.Put(wire.GroupMAC(dst), mac, wire.TypeIPv6)
		f.host.queue(frame)
	}
}
