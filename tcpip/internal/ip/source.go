package ip

import (
	"cmp"
	"encoding/binary"
	"math/bits"
	"net/netip"
	"syscall"
)

// sourceOn returns the address to send from on a route.
func (t *Addresses) sourceOn(r *Route, hop, remote netip.Addr) (netip.Addr, error) {
	source := r.Source
	switch {
	case source.Is4() == remote.Is4() && t.Owns(source):
	case remote.Is4():
		source = t.source4(hop)
	default:
		source = t.source6(remote)
	}
	if !source.IsValid() {
		return source, syscall.EADDRNOTAVAIL
	}
	return source, nil
}

// source4 returns the address in hop's subnet or else the first, as for the /32 that clouds hand out.
func (t *Addresses) source4(hop netip.Addr) netip.Addr {
	if subnet, ok := t.subnetOf(hop); ok && hop.Is4() {
		return subnet.Addr()
	}
	for _, prefix := range t.usable {
		if prefix.Addr().Is4() {
			return prefix.Addr()
		}
	}
	return netip.Addr{}
}

// source6 follows RFC 6724 section 5. A link-local address is no candidate for
// a host beyond its scope: failing at once lets a dial try IPv4.
func (t *Addresses) source6(remote netip.Addr) netip.Addr {
	var best *address
	for i := range t.all {
		a := &t.all[i]
		if a.is6() && a.state == usable && (best == nil || t.compareSources(a, best, remote) > 0) {
			best = a
		}
	}
	if best == nil || best.prefix.Addr().IsLinkLocalUnicast() && remote.IsGlobalUnicast() {
		return netip.Addr{}
	}
	return best.prefix.Addr()
}

// LinkLocal returns a link-local address, or :: while there is none.
func (t *Addresses) LinkLocal() netip.Addr {
	if addr := t.source6(linkLocalPrefix.Addr()); addr.IsLinkLocalUnicast() {
		return addr
	}
	return netip.IPv6Unspecified()
}

// compareSources is positive if a is the better. Rules 4, 5 and 7 have nothing to choose between here.
func (t *Addresses) compareSources(a, b *address, remote netip.Addr) int {
	prefer := func(good func(*address) bool) int {
		switch {
		case good(a) == good(b):
			return 0
		case good(a):
			return 1
		}
		return -1
	}
	scopeA, scopeB := scopeOf(a.prefix.Addr()), scopeOf(b.prefix.Addr())
	byScope := scopeB - scopeA // the smallest that is enough
	if min(scopeA, scopeB) < scopeOf(remote) {
		byScope = -byScope
	}
	return cmp.Or(
		byScope, // rule 2
		prefer(func(a *address) bool { return a.preferredUntil > t.layer.clock.Now() }),      // rule 3
		prefer(func(a *address) bool { return labelOf(a.prefix.Addr()) == labelOf(remote) }), // rule 6
		commonBits(a.prefix, remote)-commonBits(b.prefix, remote),                            // rule 8
	)
}

// scopeOf follows section 3.1.
func scopeOf(addr netip.Addr) int {
	const link, global = 2, 14
	switch {
	case addr.IsMulticast():
		return int(addr.As16()[1] & 0xf)
	case addr.IsLinkLocalUnicast():
		return link
	}
	return global
}

// labelled are the prefixes with a label of their own in section 2.1, apart from those that are obsolete.
var labelled = []netip.Prefix{netip.MustParsePrefix("fc00::/7"), netip.MustParsePrefix("2002::/16"), netip.MustParsePrefix("2001::/32")}

func labelOf(addr netip.Addr) netip.Prefix {
	for _, prefix := range labelled {
		if prefix.Contains(addr) {
			return prefix
		}
	}
	return netip.Prefix{}
}

// commonBits follows section 2.2.
func commonBits(source netip.Prefix, remote netip.Addr) int {
	a, b, be := source.Addr().As16(), remote.As16(), binary.BigEndian
	common := bits.LeadingZeros64(be.Uint64(a[:]) ^ be.Uint64(b[:]))
	if common == 64 {
		common += bits.LeadingZeros64(be.Uint64(a[8:]) ^ be.Uint64(b[8:]))
	}
	return min(common, source.Bits())
}

// SourceOrUnspecified returns the IPv4 address to send to a neighbour from, or 0.0.0.0 while there is none.
func (t *Addresses) SourceOrUnspecified(hop netip.Addr) netip.Addr {
	return cmp.Or(t.source4(hop), netip.IPv4Unspecified())
}
