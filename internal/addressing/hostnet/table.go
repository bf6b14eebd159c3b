package hostnet

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

// An Observer is told the interface's state, by one goroutine at a time. It may keep the slices, but not change them.
type Observer interface {
	SetNetwork(netconf.Network)
	// SetNeighbour is given the zero MAC when the kernel no longer knows one.
	SetNeighbour(addr netip.Addr, mac nic.MAC)
}

// MaxRoutes bounds the routes that are followed. Past it, those with the longest prefixes are left out.
const MaxRoutes = 1024

// A route is one of the kernel's.
type route struct {
	netconf.Route
	metric int
	ours   bool // it leaves by the interface, in a way that the stack can follow
}

// A table is the kernel's state at one time. It never changes once it is in use.
type table struct {
	index  int                     // of the interface
	addrs  []netip.Prefix          // the interface's
	local  map[netip.Addr]struct{} // every interface's
	routes []route                 // the best of the main table
	own    []netconf.Route         // for the stack, with the longest prefixes first
	// incomplete says that routes do not show where the kernel would send: there are routing rules, or too many routes.
	incomplete bool
	byPort     []netip.Prefix // the destinations for which a rule looks at ports
}

func (t *table) setRoutes(main []route) {
	t.routes = bestRoutes(main)
	t.own, t.incomplete = ownRoutes(t.routes), len(t.routes) == MaxRoutes
}

// bestRoutes keeps for each prefix, longest first, the best route and then the interface's best if that is another.
func bestRoutes(routes []route) []route {
	rank := func(r route) int {
		if r.ours && r.To.Addr().IsLinkLocalUnicast() { // every interface has fe80::/64
			return -1
		}
		return r.metric
	}
	slices.SortStableFunc(routes, func(a, b route) int {
		return cmp.Or(b.To.Bits()-a.To.Bits(), a.To.Addr().Compare(b.To.Addr()), cmp.Compare(rank(a), rank(b)))
	})
	// A client that came in by the interface needs an answer, even if the kernel's best way back is by another.
	var kept []route
	for _, r := range routes {
		if last := len(kept) - 1; last < 0 || kept[last].To != r.To || r.ours && !kept[last].ours {
			kept = append(kept, r)
		}
	}
	return slices.Clone(kept[max(len(kept)-MaxRoutes, 0):])
}

// ownRoutes returns the routes for the stack: those by the interface, and those that forbid a destination.
func ownRoutes(routes []route) (own []netconf.Route) {
	for _, r := range routes {
		if r.ours || r.Unreachable {
			own = append(own, r.Route)
		}
	}
	return own
}

// mergeRoutes makes one table of several that are consulted in turn, so it leaves out the routes that an earlier table covers.
func mergeRoutes(tables [][]netconf.Route) (merged []netconf.Route) {
	for _, routes := range tables {
		earlier := merged
		for _, r := range routes {
			covers := func(e netconf.Route) bool { return e.To.Bits() <= r.To.Bits() && e.To.Contains(r.To.Addr()) }
			// No router leads to a link-local address, whatever a default route covers.
			if r.To.Addr().IsLinkLocalUnicast() && !slices.Contains(earlier, r) || !slices.ContainsFunc(earlier, covers) {
				merged = append(merged, r)
			}
		}
	}
	slices.SortStableFunc(merged, func(a, b netconf.Route) int { return b.To.Bits() - a.To.Bits() })
	return merged[max(len(merged)-MaxRoutes, 0):]
}

// ownRouteTo returns the route that the stack would take.
func (t *table) ownRouteTo(addr netip.Addr) (netconf.Route, bool) {
	i := slices.IndexFunc(t.own, func(r netconf.Route) bool { return r.To.Contains(addr) })
	// The stack also has a route to each of its subnets.
	for _, subnet := range t.addrs {
		if subnet.Contains(addr) && (i < 0 || t.own[i].To.Bits() < subnet.Bits()) {
			return netconf.Route{To: subnet.Masked()}, true
		}
	}
	if i < 0 {
		return netconf.Route{}, false
	}
	return t.own[i], true
}

// isRemote reports whether addr names one other machine.
func (t *table) isRemote(addr netip.Addr) bool {
	if _, local := t.local[addr]; local || !wire.IsUnicast(addr) {
		return false
	}
	return !addr.Is4() || !slices.ContainsFunc(t.addrs, func(p netip.Prefix) bool { return wire.IsBroadcastOf(p, addr) })
}

// reaches reports whether the main table's best route to addr is the stack's.
func (t *table) reaches(addr netip.Addr) bool {
	for _, r := range t.routes {
		if r.To.Contains(addr) {
			return r.ours
		}
	}
	return false
}
