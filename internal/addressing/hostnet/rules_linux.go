package hostnet

import (
	"errors"
	"net/netip"
	"slices"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/addressing/netconf"
)

// maxVerdicts bounds the destinations for which the kernel's answer is remembered.
const maxVerdicts = 4096

// listRules returns the policy routing rules of both families (ip-rule(8)), each family's in the order in which they apply.
func listRules(kernel *netlink.Handle) ([]netlink.Rule, error) {
	rules, err := kernel.RuleList(netlink.FAMILY_ALL)
	if errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EAFNOSUPPORT) { // the kernel has no policy routing
		return nil, nil
	}
	return slices.DeleteFunc(rules, func(r netlink.Rule) bool { return r.Family != unix.AF_INET && r.Family != unix.AF_INET6 }), err
}

// isStandard reports whether r is one of the rules that every kernel starts with.
func isStandard(r netlink.Rule) bool {
	priority, known := map[int]int{unix.RT_TABLE_LOCAL: 0, unix.RT_TABLE_MAIN: 32766, unix.RT_TABLE_DEFAULT: 32767}[r.Table]
	return known && r.Priority == priority && r.Src == nil && selectsBySourceAlone(r)
}

func selectsBySourceAlone(r netlink.Rule) bool {
	return !r.Invert && r.Dst == nil && r.Mark == 0 && r.Mask == nil && r.Tos == 0 && r.TunID == 0 && r.UIDRange == nil && !selectsByPort(r) &&
		(r.IifName == "" || r.IifName == "lo") && r.OifName == "" && r.SuppressPrefixlen < 0 && r.SuppressIfgroup < 0
}

func selectsByPort(r netlink.Rule) bool { return r.Sport != nil || r.Dport != nil || r.IPProto != 0 }

// applyRules completes a table that has the main table's routes. others has those of the other tables, by number.
func (t *table) applyRules(rules []netlink.Rule, others map[int][]route) {
	if !slices.ContainsFunc(rules, func(r netlink.Rule) bool { return !isStandard(r) }) {
		return
	}
	t.incomplete = true
	var forAll, forSome [][]netconf.Route
	for _, r := range rules {
		is4 := r.Family == unix.AF_INET
		if selectsByPort(r) {
			to := netip.PrefixFrom(netip.IPv6Unspecified(), 0)
			if r.Dst != nil && !r.Invert {
				to = prefixOf(r.Dst)
			} else if is4 {
				to = netip.PrefixFrom(netip.IPv4Unspecified(), 0)
			}
			t.byPort = append(t.byPort, to)
		}
		if !selectsBySourceAlone(r) {
			continue
		}
		routes := t.routes
		if r.Table != unix.RT_TABLE_MAIN {
			routes = bestRoutes(others[r.Table])
		}
		own := slices.DeleteFunc(ownRoutes(routes), func(route netconf.Route) bool { return route.To.Addr().Is4() != is4 })
		switch some, all := t.matchSources(r); {
		case all:
			forAll = append(forAll, own)
		case some:
			forSome = append(forSome, own)
		}
	}
	// A stack has one table for all its addresses, so a table that is for only some of them is the last resort.
	t.own = mergeRoutes(slices.Concat(forAll, forSome))
}

// matchSources reports whether r is for some, and for all, of the interface's addresses in its family.
func (t *table) matchSources(r netlink.Rule) (some, all bool) {
	if r.Src == nil {
		return true, true
	}
	all = true
	for _, prefix := range t.addrs {
		if addr := prefix.Addr(); addr.Is4() == (r.Family == unix.AF_INET) && !addr.IsLinkLocalUnicast() {
			matches := prefixOf(r.Src).Contains(addr)
			some, all = some || matches, all && matches
		}
	}
	return some, some && all
}

// A routeAsker asks the kernel which way it would send, where a table alone cannot tell. Any goroutine may call it.
type routeAsker struct {
	mu       sync.Mutex
	kernel   *netlink.Handle // nil once it is closed
	table    *table          // the one for which verdicts hold
	verdicts map[netip.Addr]bool
}

// agrees reports whether the kernel would send to addr just as a stack with t's routes would.
func (a *routeAsker) agrees(t *table, addr netip.Addr) bool {
	own, found := t.ownRouteTo(addr)
	// A rule that looks at ports may treat each connection differently.
	if !found || own.Unreachable || slices.ContainsFunc(t.byPort, func(to netip.Prefix) bool { return to.Contains(addr) }) {
		return false
	}
	if addr.Is6() && addr.IsLinkLocalUnicast() {
		return true
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.table != t || len(a.verdicts) == maxVerdicts {
		a.table, a.verdicts = t, map[netip.Addr]bool{}
	}
	verdict, known := a.verdicts[addr]
	if !known && a.kernel != nil {
		// As connect(2) does, look once for the source address, and again with it.
		first, ok := a.lookUp(addr, nil)
		if ok && t.isSameWay(first, own) {
			second, ok := a.lookUp(addr, &netlink.RouteGetOptions{SrcAddr: first.Src})
			second.Src = first.Src
			verdict = ok && t.isSameWay(second, own)
		}
		a.verdicts[addr] = verdict
	}
	return verdict
}

func (a *routeAsker) lookUp(addr netip.Addr, options *netlink.RouteGetOptions) (r netlink.Route, found bool) {
	routes, err := a.kernel.RouteGetWithOptions(addr.AsSlice(), options)
	if err != nil || len(routes) == 0 {
		return r, false
	}
	return routes[0], true
}

func (t *table) isSameWay(kernel netlink.Route, own netconf.Route) bool {
	return t.canFollow(kernel) && addrOf(kernel.Gw) == own.Via && (!own.Source.IsValid() || own.Source == addrOf(kernel.Src))
}

func (a *routeAsker) close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.kernel != nil {
		a.kernel.Close()
		a.kernel = nil
	}
}
