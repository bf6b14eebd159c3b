package ip

import (
	"net/netip"
	"slices"
	"time"

	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/clock"
	"github.com/duet/duet/tcpip/internal/drop"
	"github.com/duet/duet/tcpip/internal/sibling"
)

const (
	// MaxGroups bounds the groups that a stack's sockets have joined, or have only just left.
	MaxGroups = 1024
	// A change is reported ReportRepeats times, within ReportInterval (RFC 3376 sections 8.1 and 8.11).
	ReportRepeats  = 2
	ReportInterval = time.Second
	// OldQuerierTime is how long a query in an older version of the protocol makes us use that version (section 8.12).
	OldQuerierTime = 260 * time.Second
	// AnswerInterval keeps a flood of queries from being multiplied by the number of groups.
	AnswerInterval = 100 * time.Millisecond
)

// Groups is the multicast groups that a stack is in. It is the member's side of IGMP
// and MLD, which differ only in their formats. Groups are joined for all sources.
type Groups struct {
	layer *Layer
	all   []group
	// oldUntil says, by family and version, until when a querier that speaks it is taken to be there.
	oldUntil [2][wire.IGMPv1 + 1]clock.Instant
}

type group struct {
	addr    netip.Addr
	sockets int
	solicit bool // it is the solicited-node group of an address of ours
	repeats int  // reports of the last change that are still to go

	changeAt, answerAt clock.Instant
	quietUntil         clock.Instant // after an answer
}

func (g *group) wanted() bool { return g.sockets > 0 || g.solicit }

func (m *Groups) find(addr netip.Addr) *group {
	if i := slices.IndexFunc(m.all, func(g group) bool { return g.addr == addr }); i >= 0 {
		return &m.all[i]
	}
	return nil
}

// has6 reports whether the stack is in an IPv6 group.
func (m *Groups) has6(addr netip.Addr) bool {
	for _, a := range m.layer.Addrs.all {
		if a.is6() && (addr == wire.AllNodes || addr == wire.SolicitedNode(a.prefix.Addr())) {
			return true
		}
	}
	g := m.find(addr)
	return g != nil && g.wanted()
}

// Join counts one more socket in a group, and reports false if there are too many groups.
func (m *Groups) Join(addr netip.Addr) bool {
	if len(m.all) >= MaxGroups && m.find(addr) == nil {
		return false
	}
	m.layer.siblings.CountMembers(addr, 1)
	m.change(addr, func(g *group) { g.sockets++ })
	return true
}

// Leave undoes one Join.
func (m *Groups) Leave(addr netip.Addr) {
	m.layer.siblings.CountMembers(addr, -1)
	m.change(addr, func(g *group) { g.sockets-- })
}

// change applies a change to a group, and has it reported if the stack thereby joins or leaves.
func (m *Groups) change(addr netip.Addr, apply func(*group)) {
	if m.find(addr) == nil {
		m.all = append(m.all, group{addr: addr, changeAt: clock.Never, answerAt: clock.Never})
	}
	l, g := m.layer, m.find(addr)
	was := g.wanted()
	if apply(g); g.wanted() != was {
		g.repeats, g.changeAt = ReportRepeats, l.clock.Now()
		l.clock.FireBy(&l.timer, g.changeAt)
		l.NotifyChanged()
	}
}

// joinSolicitedNodes keeps the stack in the groups where its addresses are asked for.
func (m *Groups) joinSolicitedNodes() {
	l := m.layer
	if !l.role.AnswersForAddrs() {
		return
	}
	var wanted []netip.Addr
	for _, a := range l.Addrs.all {
		if a.is6() && a.state != duplicate {
			wanted = append(wanted, wire.SolicitedNode(a.prefix.Addr()))
		}
	}
	for _, a := range l.Adopted.addrs {
		if a.addr.Is6() {
			wanted = append(wanted, wire.SolicitedNode(a.addr))
		}
	}
	for _, g := range m.all {
		if g.solicit && !slices.Contains(wanted, g.addr) {
			m.change(g.addr, func(g *group) { g.solicit = false })
		}
	}
	for _, addr := range wanted {
		m.change(addr, func(g *group) { g.solicit = true })
	}
}

func (m *Groups) repeatReports() {
	for i := range m.all {
		if g := &m.all[i]; g.wanted() {
			g.repeats, g.changeAt = ReportRepeats, m.layer.clock.Now()
		}
	}
}

func (m *Groups) deadline() clock.Instant {
	at := clock.Never
	for i := range m.all {
		at = min(at, m.all[i].changeAt, m.all[i].answerAt)
	}
	return at
}

func (m *Groups) queriers(family netip.Addr) *[wire.IGMPv1 + 1]clock.Instant {
	if family.Is4() {
		return &m.oldUntil[0]
	}
	return &m.oldUntil[1]
}

// version returns the oldest version of the protocol that a querier of the family has lately spoken.
func (m *Groups) version(family netip.Addr) wire.Dialect {
	d := wire.IGMPv1
	for d > wire.Records && m.queriers(family)[d] <= m.layer.clock.Now() {
		d--
	}
	return d
}

func (m *Groups) inputIGMP(p *Packet) {
	q, ok := wire.ParseIGMPQuery(p.Payload)
	switch drops := m.layer.drops; {
	case !ok:
		drops.Add(drop.Unsupported)
	case wire.Sum(p.Payload, 0) != 0xffff:
		drops.Add(drop.Checksum)
	case wire.IPv4(p.Whole).TTL() != 1:
		drops.Add(drop.Malformed)
	default:
		m.inputQuery(q, &p.Arrival)
	}
}

// inputMLD makes the checks of RFC 3810 section 6.2.
func (m *Groups) inputMLD(p *Packet, chain *wire.Chain) {
	q, ok := wire.ParseMLDQuery(p.Payload)
	if !ok || !p.Src.IsLinkLocalUnicast() || wire.IPv6(p.Whole).HopLimit() != 1 || !chain.RouterAlert {
		m.layer.drops.Add(drop.Malformed)
		return
	}
	m.inputQuery(q, &p.Arrival)
}

// inputQuery follows RFC 3376 sections 5.2 and 7.2.1. A query about some sources gets the answer for all.
func (m *Groups) inputQuery(q wire.Query, a *sibling.Arrival) {
	l := m.layer
	l.siblings.PassToAll(a)
	m.queriers(q.Group)[q.Dialect] = l.clock.Now().Add(OldQuerierTime)
	at := m.randomlyWithin(q.MaxDelay)
	for i := range m.all {
		if g := &m.all[i]; g.wanted() && (q.Group == g.addr || q.Group.IsUnspecified() && q.Group.Is4() == g.addr.Is4()) {
			g.answerAt = min(g.answerAt, max(at, g.quietUntil))
			if m.version(g.addr) != wire.Records {
				at = m.randomlyWithin(q.MaxDelay) // each takes a packet of its own
			}
		}
	}
	l.schedule()
}

func (m *Groups) randomlyWithin(d time.Duration) clock.Instant {
	return m.layer.clock.Now().Add(time.Duration(m.layer.random.Int64N(int64(d) + 1)))
}

// reports says whether routers are to hear of a group from this stack (RFC 3376 section 5; RFC 3810 section 6).
func (m *Groups) reports(addr netip.Addr) bool {
	return m.layer.role.AnswersForAddrs() && addr != wire.AllHosts && addr != wire.AllNodes && !addr.IsInterfaceLocalMulticast() &&
		(m.layer.siblings.IsFirst() || !wire.IsSolicitedNode(addr))
}

// sendReports sends those that are due.
func (m *Groups) sendReports() {
	l, now := m.layer, m.layer.clock.Now()
	var changes, answers []wire.Record
	var repeatAt clock.Instant
	for i := range m.all {
		g := &m.all[i]
		if g.answerAt <= now {
			g.answerAt, g.quietUntil = clock.Never, now.Add(AnswerInterval)
			if g.wanted() {
				answers = append(answers, wire.Record{Type: wire.IsMember, Group: g.addr})
			}
		}
		if g.changeAt > now {
			continue
		}
		// Siblings are one host to a switch, which may cut a group off as soon as it hears that any has left.
		if g.wanted() {
			changes = append(changes, wire.Record{Type: wire.Joined, Group: g.addr})
		} else if l.siblings.CountMembers(g.addr, 0) == 0 {
			changes = append(changes, wire.Record{Type: wire.Left, Group: g.addr})
		}
		g.repeats, g.changeAt = g.repeats-1, clock.Never
		if g.repeats > 0 {
			if repeatAt == 0 {
				repeatAt = m.randomlyWithin(ReportInterval)
			}
			g.changeAt = repeatAt
		}
	}
	m.all = slices.DeleteFunc(m.all, func(g group) bool { return !g.wanted() && g.repeats == 0 })
	for _, records := range [][]wire.Record{changes, answers} {
		if len(records) > 0 && l.Link.sink != nil { // without a link, Announce reports on the next one
			m.sendRecords(l.Addrs.SourceOrUnspecified(wire.AllHosts), records)
			m.sendRecords(l.Addrs.LinkLocal(), records)
		}
	}
}

// sendRecords sends those of the family of from.
func (m *Groups) sendRecords(from netip.Addr, records []wire.Record) {
	version, link := m.version(from), &m.layer.Link
	records = slices.DeleteFunc(slices.Clone(records), func(r wire.Record) bool {
		return r.Group.Is4() != from.Is4() || !m.reports(r.Group) || version == wire.IGMPv1 && r.Type == wire.Left
	})
	for frame := range wire.ReportFrames(version, link.info.MAC, from, records) {
		link.send(frame)
	}
}
