// Package multicast says which group addresses a device must accept for a
// stack. Any goroutine may call it.
package multicast

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/duet/duet/nic"
)

// MaxListed is the most groups that a device is given one by one. Above that it
// is asked for all multicast, as its own list would overflow.
const MaxListed = 64

// Implied returns the groups that a filter's addresses and groups bring with
// them (RFC 4291 section 2.8, RFC 1112 section 7.2), some more than once.
func Implied(f nic.Filter) (groups []netip.Addr) {
	for _, addr := range f.Addrs {
		if addr.Is6() {
			groups = append(groups, SolicitedNode(addr), netip.IPv6LinkLocalAllNodes())
		}
	}
	if slices.ContainsFunc(f.Groups, netip.Addr.Is4) {
		groups = append(groups, netip.AddrFrom4([4]byte{224, 0, 0, 1}))
	}
	return groups
}

// SolicitedNode returns the group on which neighbours ask for an IPv6 address.
func SolicitedNode(addr netip.Addr) netip.Addr {
	a := addr.As16()
	return netip.AddrFrom16([16]byte{0: 0xff, 1: 2, 11: 1, 12: 0xff, 13: a[13], 14: a[14], 15: a[15]})
}

// MACs returns the groups' hardware addresses, each once (RFC 1112 section 6.4, RFC 2464 section 7).
func MACs(groups ...netip.Addr) []nic.MAC {
	macs := map[nic.MAC]bool{}
	for _, group := range groups {
		if a := group.As16(); group.Is4() {
			macs[nic.MAC{0x01, 0x00, 0x5e, a[13] & 0x7f, a[14], a[15]}] = true
		} else {
			macs[nic.MAC{0x33, 0x33, a[12], a[13], a[14], a[15]}] = true
		}
	}
	return slices.Collect(maps.Keys(macs))
}
