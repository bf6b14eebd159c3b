package ip

import (
	"cmp"
	"net/netip"
	"slices"
	"sort"
)

// A routeTable finds the longest prefix by one binary search. Prefixes nest or
// are apart, so the last one that starts at or before an address is either the
// answer or lies within it.
type routeTable struct {
	entries []routeEntry // by first address, and then from wide to narrow
	routers map[netip.Addr]bool

	limitsMTU bool // some route has an MTU
	// A connection asks for its MTU several times for each segment, so the last answer is kept.
	lastRemote netip.Addr
	lastMTU    int
}

type routeEntry struct {
	Route
	within int // the index of the narrowest entry that holds this one, or -1
}

func validRoutes(routes []Route) []Route {
	return slices.DeleteFunc(slices.Clone(routes), func(r Route) bool { return !r.To.IsValid() })
}

// newRouteTable builds a table. If several routes have the same prefix, the first counts.
func newRouteTable(routes []Route) routeTable {
	t := routeTable{routers: map[netip.Addr]bool{}}
	for _, r := range routes {
		r.To = r.To.Masked()
		t.entries = append(t.entries, routeEntry{Route: r})
		t.limitsMTU = t.limitsMTU || r.MTU > 0
		if r.Via.IsValid() {
			t.routers[r.Via] = true
		}
	}
	slices.SortStableFunc(t.entries, func(a, b routeEntry) int {
		return cmp.Or(a.To.Addr().Compare(b.To.Addr()), a.To.Bits()-b.To.Bits())
	})
	t.entries = slices.CompactFunc(t.entries, func(a, b routeEntry) bool { return a.To == b.To })
	for i := range t.entries {
		t.entries[i].within = t.widen(i-1, t.entries[i].To.Addr())
	}
	return t
}

// widen goes outwards from entry i to the first that holds addr.
func (t *routeTable) widen(i int, addr netip.Addr) int {
	for i >= 0 && !t.entries[i].To.Contains(addr) {
		i = t.entries[i].within
	}
	return i
}

func (t *routeTable) find(addr netip.Addr) *Route {
	after := sort.Search(len(t.entries), func(i int) bool { return addr.Less(t.entries[i].To.Addr()) })
	if i := t.widen(after-1, addr); i >= 0 {
		return &t.entries[i].Route
	}
	return nil
}

// limitRoom lowers the payload of a packet on the path to what its route's MTU allows, but not below the family's minimum.
func (t *routeTable) limitRoom(p *Path, room int) int {
	if p.Remote != t.lastRemote {
		t.lastRemote, t.lastMTU = p.Remote, 0
		if r := t.find(p.Remote); r != nil {
			t.lastMTU = r.MTU
		}
	}
	if t.lastMTU <= 0 {
		return room
	}
	return min(room, max(t.lastMTU-p.HeaderLen(), p.MinRoom()))
}
