package netconf

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// MaxPool bounds a pool, which with the shared addresses must fit a link's filter.
const MaxPool = 1000

// Pool reads ranges (FIRST-LAST) and single addresses of either family, with
// commas between, or nothing. They must be free hosts in the subnets of n.Addrs.
func (n Config) Pool(setting, text string) (pool []netip.Addr, err error) {
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item == "" {
			continue
		}
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		first, _ := netip.ParseAddr(strings.TrimSpace(from))
		last, _ := netip.ParseAddr(strings.TrimSpace(to))
		if !isUnicast(first) || !isUnicast(last) || first.Is4() != last.Is4() || last.Less(first) {
			return nil, fmt.Errorf("%s: %q is not a range of unicast addresses; write it as 198.18.0.10-198.18.0.19", setting, item)
		}
		for addr := first; !last.Less(addr); addr = addr.Next() {
			switch {
			case !slices.ContainsFunc(n.Addrs, func(own netip.Prefix) bool { return own.Contains(addr) && !isReservedIn(own, addr) }):
				return nil, fmt.Errorf("%s: %s is not a host in the subnets %s; give a range within one of them", setting, addr, n.Addrs)
			case n.Given().Has(addr) || slices.ContainsFunc(n.Routes, func(r Route) bool { return r.Via == addr }):
				return nil, fmt.Errorf("%s: %s is the shared address or the gateway; give a range without it", setting, addr)
			case slices.Contains(pool, addr):
				return nil, fmt.Errorf("%s: %s is there twice; give ranges that do not overlap", setting, addr)
			case len(pool) == MaxPool:
				return nil, fmt.Errorf("%s has more than %d addresses; give a shorter range", setting, MaxPool)
			}
			pool = append(pool, addr)
		}
	}
	return pool, nil
}
