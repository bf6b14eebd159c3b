package ip

import (
	"math/rand/v2"
	"net/netip"
	"slices"

	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/clock"
	"github.com/duet/duet/tcpip/internal/drop"
	"github.com/duet/duet/tcpip/internal/sibling"
)

// An Observer hears what a stack needs from its surroundings. It must not call the stack.
type Observer interface {
	// NetworkChanged says that the stack's Network or Filter method would now answer differently.
	NetworkChanged()
	// Solicit says that a stack on the kernel's addresses wants a neighbour's hardware address, or doubts the one that it has.
	Solicit(addr netip.Addr)
}

// Config describes a [Layer]. Its first fields are explained in tcpip.Config.
type Config struct {
	Role          Role
	Addrs         []netip.Prefix
	Routes        []Route
	Autoconfigure bool
	Identity      string
	Observer      Observer

	// OnError hears what became of a TCP segment or UDP datagram that the stack sent.
	// The arrival is the ICMP message that said so, for passing to a sibling.
	OnError func(Quote, Error, sibling.Arrival)

	// These are shared with the rest of the stack.
	Clock    *clock.Clock
	Random   *rand.Rand
	Siblings *sibling.Dispatcher
	Drops    *drop.Counts
}

// A Layer is a stack's network layer, on one link.
type Layer struct {
	Link       Link
	Addrs      Addresses
	Neighbours Neighbours
	Groups     Groups
	Adopted    Adopted
	Loopback   Loopback

	role     Role
	marks    Marks
	clock    *clock.Clock
	random   *rand.Rand
	siblings *sibling.Dispatcher
	drops    *drop.Counts
	observer Observer
	onError  func(Quote, Error, sibling.Arrival)

	adverts     adverts
	carrier     carrier
	givenRoutes []Route
	timer       clock.Timer // for every deadline of Addrs, Groups, adverts and carrier

	// These follow from the rest, by refresh.
	current netconf.Network
	routes  routeTable

	mtus       mtus
	outgoing   outgoing
	fragments  reassembly
	icmpErrors clock.RateLimit
}

// Init prepares a layer that has no link yet. The layer must not be copied afterwards.
func (l *Layer) Init(config Config) {
	l.role, l.onError = config.Role, config.OnError
	l.clock, l.random, l.siblings, l.drops = config.Clock, config.Random, config.Siblings, config.Drops
	l.Link = Link{drops: l.drops, info: nic.Info{MTU: minMTU4}}
	l.Addrs = Addresses{layer: l, identity: config.Identity, autoconfigure: config.Autoconfigure}
	l.Groups.layer, l.Adopted.layer = l, l
	l.adverts = adverts{layer: l, solicitAt: clock.Never}
	l.carrier.repeatAt = clock.Never
	l.Neighbours.init(l)
	l.timer.Init(l)
	l.updateMTUs()
	l.SetNetwork(config.Addrs, config.Routes)
	l.observer = config.Observer // only now, because it cannot know the stack yet
}

// Attach makes the layer send on a link, in place of any other. If the link's MTU is
// zero, the former link's description stays, so that connections go on sizing their segments.
func (l *Layer) Attach(sink Sink, info nic.Info) {
	l.Link.attach(sink, info)
	if info.MTU == 0 {
		return
	}
	l.updateMTUs()
	if server := l.Neighbours.server; server != nil {
		server.mac = info.MAC
	}
	if l.Addrs.firstMAC == (nic.MAC{}) {
		l.Addrs.firstMAC, l.carrier.waitUntil = info.MAC, l.clock.Now().Add(CarrierWait)
		l.adverts.solicit()
		l.refresh()
	}
}

// SetNetwork replaces the addresses and routes that the layer was given, and keeps those that it has learnt.
func (l *Layer) SetNetwork(addrs []netip.Prefix, routes []Route) {
	l.givenRoutes = validRoutes(routes)
	l.Addrs.setGiven(addrs)
	l.refresh()
}

// Network returns a copy of the present state.
func (l *Layer) Network() netconf.Network {
	n := &l.current
	return netconf.Network{
		Addrs: slices.Clone(n.Addrs), Tentative: slices.Clone(n.Tentative), Duplicates: slices.Clone(n.Duplicates),
		Routes: slices.Clone(n.Routes), DNS: slices.Clone(n.DNS), MTU4: l.mtus.leased, MTU6: l.mtus.advertised,
	}
}

// Filter returns the addresses and groups whose packets the layer needs to receive.
func (l *Layer) Filter() (f nic.Filter) {
	for _, a := range l.Addrs.all {
		if a.state != duplicate {
			f.Addrs = append(f.Addrs, a.prefix.Addr())
		}
	}
	for _, a := range l.Adopted.addrs {
		if !slices.Contains(f.Addrs, a.addr) {
			f.Addrs = append(f.Addrs, a.addr)
		}
	}
	for _, g := range l.Groups.all {
		if g.wanted() {
			f.Groups = append(f.Groups, g.addr)
		}
	}
	if slices.ContainsFunc(f.Groups, netip.Addr.Is4) {
		f.Groups = append(f.Groups, wire.AllHosts) // for queries
	}
	if slices.ContainsFunc(f.Addrs, netip.Addr.Is6) {
		f.Groups = append(f.Groups, wire.AllNodes)
	}
	slices.SortFunc(f.Groups, netip.Addr.Compare)
	f.Groups = slices.Compact(f.Groups)
	return f
}

// Announce tells the link where the stack's addresses and groups now are (RFC
// 5227 section 2.3; RFC 4861 section 7.2.6). Siblings each have groups of their own.
// Without a carrier it does nothing, since its return brings an announcement.
func (l *Layer) Announce() {
	if l.announce() {
		l.Expire()
	}
}

func (l *Layer) announce() (done bool) {
	if !l.role.AnswersForAddrs() || l.carrier.down {
		return false
	}
	for _, prefix := range l.Addrs.usable {
		if l.siblings.IsFirst() {
			l.Neighbours.announce(prefix.Addr())
		}
	}
	for _, a := range l.Adopted.addrs {
		if !l.Addrs.Owns(a.addr) {
			l.Neighbours.announce(a.addr)
		}
	}
	l.Groups.repeatReports()
	return true
}

// NotifyChanged tells the observer, if there is one, that the stack's network or filter has changed.
func (l *Layer) NotifyChanged() {
	if l.observer != nil {
		l.observer.NetworkChanged()
	}
}

// refresh works out what follows from a change of addresses or routes, if there was one.
func (l *Layer) refresh() {
	l.Addrs.keepLinkLocal()
	l.Groups.joinSolicitedNodes()
	advertised := l.adverts.bestFirst()
	next := netconf.Network{Routes: append(slices.Clone(l.givenRoutes), advertised...), DNS: l.adverts.serverAddrs()}
	routes := slices.Clone(l.givenRoutes)
	for _, a := range l.Addrs.all {
		switch a.state {
		case usable:
			next.Addrs = append(next.Addrs, a.prefix)
		case duplicate:
			next.Duplicates = append(next.Duplicates, a.prefix.Addr())
		default:
			next.Tentative = append(next.Tentative, a.prefix.Addr())
		}
		if a.origin == given { // an advertised prefix says for itself whether it is on the link (RFC 5942)
			routes = append(routes, Route{To: a.prefix})
		}
	}
	if slices.ContainsFunc(l.Addrs.all, address.is6) {
		routes = append(routes, Route{To: linkLocalPrefix})
	}
	if !next.Equal(l.current) {
		l.current, l.Addrs.usable, l.routes = next, next.Addrs, newRouteTable(append(routes, advertised...))
		l.Neighbours.invalidatePaths()
		l.NotifyChanged()
	}
	l.schedule()
}

func (l *Layer) schedule() {
	l.clock.FireBy(&l.timer, min(l.adverts.deadline(), l.Groups.deadline(), l.Addrs.deadline(), l.carrier.repeatAt))
}

// Expire implements [clock.Owner]. It sends the announcements and reports that are due, and ends lifetimes and duplicate checks.
func (l *Layer) Expire() {
	l.repeatAnnouncement()
	l.Groups.sendReports()
	l.Addrs.age()
	l.adverts.age()
	l.refresh()
}
