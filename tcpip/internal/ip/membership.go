//go:build ignore

package ip

import (
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/duet/duet/nic/wire"
)

const (
	// maxGroups bounds the groups that a stack's sockets have joined, or have only just left.
	maxGroups = 1024
	// A change is reported twice, within a second (RFC 3376 sections 8.1 and 8.11).
	reportRepeats  = 2
	reportInterval = time.Second
	// oldQuerierTime is how long an older query decides the dialect (section 8.12).
	oldQuerierTime = 260 * time.Second
	// answerInterval keeps a flood of queries from being multiplied by the number of groups.
	answerInterval = 100 * time.Millisecond
	// maxRecords fit the smallest packet of either family.
	maxRecords = 60
)

// membership is the host's side of IGMP and MLD, which differ only in their
// formats. Groups are joined for all sources.
type membership struct {
	groups []group
	// oldUntil says, by family and dialect, until when a querier that speaks it is taken to be there.
	oldUntil [2][wire.IGMPv1 + 1]Instant
}

type group struct {
	addr    netip.Addr
	sockets int
	solicit bool // it is the solicited-node group of an address of ours
	repeats int  // reports of the last change that are still to go

	changeAt, answerAt Instant
	quietUntil         Instant // after an answer
}

func (g *group) wanted() bool { return g.sockets > 0 || g.solicit }

func (m *membership) find(addr netip.Addr) *group {
	if i := slices.IndexFunc(m.groups, func(g group) bool { return g.addr == addr }); i >= 0 {
		return &m.groups[i]
	}
	return nil
}

func (m *membership) deadline() Instant {
	at := Never
	for i := range m.groups {
		at = min(at, m.groups[i].changeAt, m.groups[i].answerAt)
	}
	return at
}

func (m *membership) queriers(family netip.Addr) *[wire.IGMPv1 + 1]Instant {
	if family.Is4() {
		return &m.oldUntil[0]
	}
	return &m.oldUntil[1]
}

func (s *Stack) dialect(family netip.Addr) wire.Dialect {
	d := wire.IGMPv1
	for d > wire.Records && s.net.membership.queriers(family)[d] <= s.now {
		d--
	}
	return d
}

// Join makes the socket hear a multicast group.
func (u *UDPSocket) Join(addr netip.Addr) error {
	s := u.stack
	switch m := &s.net.membership; {
	case u.closed():
		return syscall.EBADF
	case !addr.IsMulticast() || addr.Is4In6() || addr.Zone() != "":
		return syscall.EINVAL
	case slices.Contains(u.groups, addr):
		return syscall.EADDRINUSE
	case len(m.groups) >= maxGroups && m.find(addr) == nil:
		return syscall.ENOBUFS
	}
	u.groups = append(u.groups, addr)
	s.countMembers(addr, 1)
	s.changeGroup(addr, func(g *group) { g.sockets++ })
	return nil
}

// Leave undoes Join, as Close does.
func (u *UDPSocket) Leave(addr netip.Addr) error {
	i := slices.Index(u.groups, addr)
	if i < 0 {
		return syscall.EADDRNOTAVAIL
	}
	u.groups = slices.Delete(u.groups, i, i+1)
	u.stack.countMembers(addr, -1)
	u.stack.changeGroup(addr, func(g *group) { g.sockets-- })
	return nil
}

// changeGroup reports a group that change makes wanted, or no longer so.
func (s *Stack) changeGroup(addr netip.Addr, change func(*group)) {
	m := &s.net.membership
	if m.find(addr) == nil {
		m.groups = append(m.groups, group{addr: addr, changeAt: Never, answerAt: Never})
	}
	g := m.find(addr)
	was := g.wanted()
	if change(g); g.wanted() != was {
		g.repeats, g.changeAt = reportRepeats, s.now
		s.timers.fireBy(&s.net.timer, s.now)
		s.networkChanged()
	}
}

// joinSolicitedNodes keeps the stack in the groups where its addresses are asked for.
func (s *Stack) joinSolicitedNodes() {
	if !s.config.Role.AnswersForAddrs() {
		return
	}
	var wanted []netip.Addr
	for _, a := range s.net.addrs {
		if a.is6() && a.state != duplicate {
			wanted = append(wanted, wire.SolicitedNode(a.prefix.Addr()))
		}
	}
	for _, a := range s.adoption.addrs {
		if a.addr.Is6() {
			wanted = append(wanted, wire.SolicitedNode(a.addr))
		}
	}
	for _, g := range s.net.membership.groups {
		if g.solicit && !slices.Contains(wanted, g.addr) {
			s.changeGroup(g.addr, func(g *group) { g.solicit = false })
		}
	}
	for _, addr := range wanted {
		s.changeGroup(addr, func(g *group) { g.solicit = true })
	}
}

func (s *Stack) repeatReports() {
	for i := range s.net.membership.groups {
		if g := &s.net.membership.groups[i]; g.wanted() {
			g.repeats, g.changeAt = reportRepeats, s.now
		}
	}
}

func (s *Stack) inputIGMP(packet *ipPacket, a *arrival) {
	q, ok := wire.ParseIGMPQuery(packet.payload)
	switch {
	case !ok:
		s.drop(DropUnsupported)
	case wire.Sum(packet.payload, 0) != 0xffff:
		s.drop(DropChecksum)
	case wire.IPv4(packet.whole).TTL() != 1:
		s.drop(DropMalformed)
	default:
		s.inputQuery(q, a)
	}
}

// inputMLD makes the checks of RFC 3810 section 6.2.
func (s *Stack) inputMLD(packet *ipPacket, chain *wire.Chain, a *arrival) {
	q, ok := wire.ParseMLDQuery(packet.payload)
	if !ok || !packet.src.IsLinkLocalUnicast() || wire.IPv6(packet.whole).HopLimit() != 1 || !chain.RouterAlert {
		s.drop(DropMalformed)
		return
	}
	s.inputQuery(q, a)
}

// inputQuery follows RFC 3376 sections 5.2 and 7.2.1. A question about some sources gets the answer for all.
func (s *Stack) inputQuery(q wire.Query, a *arrival) {
	s.passToAll(a)
	m := &s.net.membership
	m.queriers(q.Group)[q.Dialect] = s.now.add(oldQuerierTime)
	at := s.randomlyWithin(q.MaxDelay)
	for i := range m.groups {
		if g := &m.groups[i]; g.wanted() && covers(q.Group, g.addr) {
			g.answerAt = min(g.answerAt, max(at, g.quietUntil))
			if s.dialect(g.addr) != wire.Records {
				at = s.randomlyWithin(q.MaxDelay) // each takes a packet of its own
			}
		}
	}
	s.net.schedule()
}

func (s *Stack) randomlyWithin(d time.Duration) Instant {
	return s.now.add(time.Duration(s.random.Int64N(int64(d) + 1)))
}

// reports says whether routers are to hear of a group from this stack (RFC 3376 section 5; RFC 3810 section 6).
func (s *Stack) reports(addr netip.Addr) bool {
	return s.config.Role.AnswersForAddrs() && addr != wire.AllHosts && addr != wire.AllNodes && !addr.IsInterfaceLocalMulticast() &&
		(s.leads() || !wire.IsSolicitedNode(addr))
}

// sendReports sends those that are due.
func (s *Stack) sendReports() {
	m := &s.net.membership
	var changes, answers []wire.Record
	var repeatAt Instant
	for i := range m.groups {
		g := &m.groups[i]
		if g.answerAt <= s.now {
			g.answerAt, g.quietUntil = Never, s.now.add(answerInterval)
			if g.wanted() {
				answers = append(answers, wire.Record{Type: wire.IsMember, Group: g.addr})
			}
		}
		if g.changeAt > s.now {
			continue
		}
		// Siblings are one host to a switch, which may cut a group off as soon as it hears Left.
		if g.wanted() {
			changes = append(changes, wire.Record{Type: wire.Joined, Group: g.addr})
		} else if s.countMembers(g.addr, 0) == 0 {
			changes = append(changes, wire.Record{Type: wire.Left, Group: g.addr})
		}
		g.repeats, g.changeAt = g.repeats-1, Never
		if g.repeats > 0 {
			if repeatAt == 0 {
				repeatAt = s.randomlyWithin(reportInterval)
			}
			g.changeAt = repeatAt
		}
	}
	m.groups = slices.DeleteFunc(m.groups, func(g group) bool { return !g.wanted() && g.repeats == 0 })
	for _, records := range [][]wire.Record{changes, answers} {
		if len(records) > 0 && s.sink != nil { // Announce reports on the next link
			s.sendRecords(s.sourceOrUnspecified(wire.AllHosts), wire.TypeIPv4, records)
			s.sendRecords(s.linkLocalSource(), wire.TypeIPv6, records)
		}
	}
}

// sendRecords sends those of the family of from.
func (s *Stack) sendRecords(from netip.Addr, family wire.EtherType, records []wire.Record) {
	dialect, perPacket := s.dialect(from), 1
	if dialect == wire.Records {
		perPacket = maxRecords
	}
	records = slices.DeleteFunc(slices.Clone(records), func(r wire.Record) bool {
		return r.Group.Is4() != from.Is4() || !s.reports(r.Group) || dialect == wire.IGMPv1 && r.Type == wire.Left
	})
	for some := range slices.Chunk(records, perPacket) {
		packet, to := wire.ReportPacket(dialect, from, some)
		s.sendFrame(wire.GroupMAC(to), family, packet)
	}
}
