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

// A route is one of the kernel's main table.
type route struct {
	netconf.Route
	metric int
	ours   bool // it leaves by the interface, in a way that the stack can follow
}

// A table is the kernel's state at one time. It never changes.
type table struct {
	addrs  []netip.Prefix          // the interface's
	local  map[netip.Addr]struct{} // every interface's
	routes []route                 // for each prefix, longest first: the best, then the interface's best if that is another
}

func (t *table) setRoutes(routes []route) {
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
	t.routes = slices.Clone(kept[max(len(kept)-MaxRoutes, 0):])
}

func (t *table) ownRoutes() (routes []netconf.Route) {
	for _, r := range t.routes {
		if r.ours {
			routes = append(routes, r.Route)
		}
	}
	return routes
}

func (t *table) reaches(addr netip.Addr) bool {
	if _, local := t.local[addr]; local || !wire.IsUnicast(addr) {
		return false
	}
	if addr.Is4() && slices.ContainsFunc(t.addrs, func(p netip.Prefix) bool { return wire.IsBroadcastOf(p, addr) }) {
		return false
	}
	for _, r := range t.routes {
		if r.To.Contains(addr) {
			return r.ours
		}
	}
	return false
}
