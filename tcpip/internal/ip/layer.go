//go:build ignore

package ip

import (
	"net/netip"
	"reflect"
	"slices"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

// An Observer hears what a stack needs from its surroundings. It must not call the stack.
type Observer interface {
	// NetworkChanged says that [Stack.Network] or [Stack.Filter] would now answer differently.
	NetworkChanged()
	// Solicit says that a Borrowed stack wants a neighbour's hardware address, or doubts the one that it has.
	Solicit(addr netip.Addr)
}

// network is the state behind a [Network]. All of it that has a deadline shares one timer.
type network struct {
	stack      *Stack
	addrs      []address
	given      []Route
	adverts    adverts
	membership membership
	identity   nic.MAC // the first that the stack had
	timer      timer

	// These follow from the rest, by refresh.
	current Network
	routes  routeTable
}

func (s *Stack) initNetwork() {
	s.net.stack, s.net.timer.owner, s.net.adverts.solicitAt = s, &s.net, Never
	routes := slices.Clone(s.config.Routes)
	if gateway := s.config.Gateway; gateway.IsValid() {
		routes = append(routes, Route{To: netip.PrefixFrom(unspecified(gateway), 0), Via: gateway})
	}
	observer := s.config.Observer
	s.config.Observer = nil // it cannot know the stack yet
	s.SetNetwork(s.config.Addrs, routes)
	s.config.Observer = observer
}

// SetNetwork replaces the addresses and routes that the stack was given, and
// keeps those that it has learnt. Open connections follow the new routes. Those
// on an address that goes wait, as on Linux, and resume if it returns.
func (s *Stack) SetNetwork(addrs []netip.Prefix, routes []Route) {
	s.net.given = slices.DeleteFunc(slices.Clone(routes), func(r Route) bool { return !r.To.IsValid() })
	s.setGivenAddrs(addrs)
	s.pruneBoundAddrs()
	s.net.refresh()
}

// Network returns a copy of the present state.
func (s *Stack) Network() Network {
	n := &s.net.current
	return Network{Addrs: slices.Clone(n.Addrs), Tentative: slices.Clone(n.Tentative), Duplicates: slices.Clone(n.Duplicates), Routes: slices.Clone(n.Routes), DNS: slices.Clone(n.DNS)}
}

// Filter returns what the stack needs to receive.
func (s *Stack) Filter() nic.Filter {
	f := nic.Filter{DHCP: s.dhcp != nil}
	for _, a := range s.net.addrs {
		if a.state != duplicate {
			f.Addrs = append(f.Addrs, a.prefix.Addr())
		}
	}
	for _, a := range s.adoption.addrs {
		if !slices.Contains(f.Addrs, a.addr) {
			f.Addrs = append(f.Addrs, a.addr)
		}
	}
	for _, g := range s.net.membership.groups {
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
	for _, u := range s.udp {
		if u.hearsBroadcasts() {
			f.BroadcastPorts = append(f.BroadcastPorts, u.local.Port())
		}
	}
	slices.SortFunc(f.Groups, netip.Addr.Compare)
	slices.Sort(f.BroadcastPorts)
	f.Groups, f.BroadcastPorts = slices.Compact(f.Groups), slices.Compact(f.BroadcastPorts)
	return f
}

// Announce tells the link where the stack's addresses and groups now are (RFC
// 5227 section 2.3; RFC 4861 section 7.2.6). Siblings each have groups of their own.
func (s *Stack) Announce() {
	if !s.config.Role.AnswersForAddrs() {
		return
	}
	for _, prefix := range s.net.current.Addrs {
		if s.leads() {
			s.announce(prefix.Addr())
		}
	}
	for _, a := range s.adoption.addrs {
		if !s.owns(a.addr) {
			s.announce(a.addr)
		}
	}
	s.repeatReports()
	s.net.expire()
}

func (s *Stack) announce(addr netip.Addr) {
	if addr.Is4() {
		s.sendARP(wire.Broadcast, wire.ARP{Sender: addr, Target: addr})
	} else {
		s.advertiseToAll(addr)
	}
}

// leads reports whether the stack is the one of its siblings that sends what concerns them all.
func (s *Stack) leads() bool {
	index, _ := s.position()
	return index == 0
}

func (s *Stack) networkChanged() {
	if s.config.Observer != nil {
		s.config.Observer.NetworkChanged()
	}
}

// refresh works out what follows from a change of addresses or routes, if there was one.
func (n *network) refresh() {
	s := n.stack
	s.keepLinkLocal()
	s.joinSolicitedNodes()
	next := Network{Routes: append(slices.Clone(n.given), n.adverts.bestFirst()...), DNS: n.adverts.serverAddrs()}
	routes := slices.Clone(n.given)
	for _, a := range n.addrs {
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
	if slices.ContainsFunc(n.addrs, address.is6) {
		routes = append(routes, Route{To: linkLocalPrefix})
	}
	if !reflect.DeepEqual(next, n.current) {
		n.current, n.routes = next, newRouteTable(append(routes, next.Routes[len(n.given):]...))
		s.reroute()
		s.networkChanged()
	}
	n.schedule()
}

func (n *network) schedule() {
	at := min(n.adverts.deadline(), n.membership.deadline())
	for _, a := range n.addrs {
		at = min(at, a.stepAt, a.validUntil)
	}
	n.stack.timers.fireBy(&n.timer, at)
}

func (n *network) expire() {
	n.stack.sendReports()
	n.stack.ageAddrs()
	n.stack.ageAdverts()
	n.refresh()
}
