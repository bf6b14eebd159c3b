package multicast

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

// MaxListed is the most groups that a device is given one by one. Above that it
// is asked for all multicast, as its own list would overflow.
const MaxListed = 64

// Implied returns the groups that a filter's addresses and groups bring with
// them (RFC 4291 section 2.8, RFC 1112 section 7.2), some more than once.
func Implied(f nic.Filter) (groups []netip.Addr) {
	for _, addr := range f.Addrs {
		if addr.Is6() {
			groups = append(groups, wire.SolicitedNode(addr), netip.IPv6LinkLocalAllNodes())
		}
	}
	if slices.ContainsFunc(f.Groups, netip.Addr.Is4) {
		groups = append(groups, netip.AddrFrom4([4]byte{224, 0, 0, 1}))
	}
	return groups
}

// MACs returns the groups' hardware addresses, each once.
func MACs(groups ...netip.Addr) []nic.MAC {
	macs := map[nic.MAC]bool{}
	for _, group := range groups {
		macs[wire.GroupMAC(group)] = true
	}
	return slices.Collect(maps.Keys(macs))
}
