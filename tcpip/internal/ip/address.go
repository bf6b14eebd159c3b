package ip

import (
	"crypto/sha256"
	"net/netip"
	"slices"
	"time"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/clock"
)

const (
	// checkDelay lets the link's filter and the group's report go ahead of a check for duplicates.
	checkDelay = 20 * time.Millisecond
	// CheckTime is how long another host that has an address has to object (RFC 4862 section 5.4).
	CheckTime = time.Second
	// MaxIdentifierRetries is how often a duplicate is replaced (RFC 7217 section 6).
	MaxIdentifierRetries = 3
	identifierBits       = 64
)

var linkLocalPrefix = netip.MustParsePrefix("fe80::/64")

type addressState uint8

const (
	unchecked addressState = iota
	checking
	usable
	duplicate
)

type addressOrigin uint8

const (
	given addressOrigin = iota
	linkLocal
	advertised
)

// An address is one of the stack's own, with the states of RFC 4862.
type address struct {
	prefix  netip.Prefix
	state   addressState
	origin  addressOrigin
	retries uint8

	stepAt                     clock.Instant // of its check
	preferredUntil, validUntil clock.Instant
}

func (a address) is6() bool       { return a.prefix.Addr().Is6() }
func (a address) tentative() bool { return a.state < usable }

// Addresses are a stack's own, given or learnt. They check themselves for duplicates, and choose the source of a packet.
type Addresses struct {
	usable []netip.Prefix // as of the layer's last refresh
	all    []address
	layer  *Layer

	autoconfigure bool
	// These seed the stable interface identifiers.
	identity string
	firstMAC nic.MAC
}

// Owns reports whether addr is the stack's, and can be used.
func (t *Addresses) Owns(addr netip.Addr) bool {
	for i := range t.usable {
		if t.usable[i].Addr() == addr {
			return true
		}
	}
	return false
}

// Bindable reports whether addr is the stack's, or will be if its check finds no duplicate.
func (t *Addresses) Bindable(addr netip.Addr) bool {
	a := t.find(addr)
	return a != nil && a.state != duplicate
}

// find returns an address in any state, or nil.
func (t *Addresses) find(addr netip.Addr) *address {
	for i := range t.all {
		if a := &t.all[i]; a.prefix.Addr() == addr {
			return a
		}
	}
	return nil
}

// subnetOf returns the most specific of the stack's prefixes that holds addr.
func (t *Addresses) subnetOf(addr netip.Addr) (best netip.Prefix, found bool) {
	for _, prefix := range t.usable {
		if prefix.Contains(addr) && prefix.Bits() > best.Bits() {
			best = prefix
		}
	}
	return best, best.IsValid()
}

// IsBroadcast reports whether addr names every IPv4 host of the link or of a subnet of ours.
func (t *Addresses) IsBroadcast(addr netip.Addr) bool {
	// A subnet that has a broadcast address has at least two host bits (RFC 3021), so most addresses need no search.
	if !addr.Is4() || addr.As4()[3]&3 != 3 {
		return false
	}
	subnet, _ := t.subnetOf(addr)
	return addr == wire.LimitedBroadcast || wire.IsBroadcastOf(subnet, addr)
}

// IsGroup reports whether addr is a multicast or broadcast address.
func (t *Addresses) IsGroup(addr netip.Addr) bool {
	return addr.IsMulticast() && !addr.Is4In6() || t.IsBroadcast(addr)
}

// IsUnicast reports whether addr can name one host (RFC 1122 section 3.2.1.3).
func (t *Addresses) IsUnicast(addr netip.Addr) bool {
	return wire.IsUnicast(addr) && !t.IsBroadcast(addr)
}

func (t *Addresses) newAddress(prefix netip.Prefix, origin addressOrigin) address {
	a := address{prefix: prefix, origin: origin, state: usable, stepAt: clock.Never, preferredUntil: clock.Never, validUntil: clock.Never}
	if a.is6() && t.layer.role.ManagesAddrs() {
		a.state, a.stepAt = unchecked, t.layer.clock.Now().Add(checkDelay)
	}
	return a
}

func (t *Addresses) setGiven(prefixes []netip.Prefix) {
	var addrs []address
	holds := func(addr netip.Addr) bool {
		return slices.ContainsFunc(addrs, func(a address) bool { return a.prefix.Addr() == addr })
	}
	for _, prefix := range prefixes {
		if !prefix.IsValid() || !wire.IsUnicast(prefix.Addr()) || holds(prefix.Addr()) {
			continue
		}
		a := t.newAddress(prefix, given)
		if old := t.find(prefix.Addr()); old != nil {
			a.state, a.stepAt = old.state, old.stepAt
		}
		addrs = append(addrs, a)
	}
	for _, a := range t.all {
		if a.origin != given && !holds(a.prefix.Addr()) {
			addrs = append(addrs, a)
		}
	}
	t.all = addrs
}

// keepLinkLocal gives the stack a link-local address for as long as it runs IPv6.
func (t *Addresses) keepLinkLocal() {
	switch {
	case !t.layer.role.ManagesAddrs() || t.firstMAC == nic.MAC{}:
	case !t.autoconfigure && !slices.ContainsFunc(t.all, func(a address) bool { return a.is6() && a.origin == given }):
		t.all = slices.DeleteFunc(t.all, address.is6)
	case !slices.ContainsFunc(t.all, func(a address) bool { return linkLocalPrefix.Contains(a.prefix.Addr()) }):
		t.all = append(t.all, t.newAddress(t.stableAddr(linkLocalPrefix, 0), linkLocal))
	}
}

// stableAddr follows RFC 7217 section 5. It leaves the stack's seed out, because that changes with each run.
func (t *Addresses) stableAddr(subnet netip.Prefix, retries uint8) netip.Prefix {
	addr := subnet.Masked().Addr().As16()
	hash := sha256.Sum256(slices.Concat(addr[:], t.firstMAC[:], []byte{retries}, []byte(t.identity)))
	copy(addr[identifierBits/8:], hash[:])
	return netip.PrefixFrom(netip.AddrFrom16(addr), subnet.Bits())
}

// learnPrefix makes or renews the address in an advertised prefix (RFC 4862 section 5.5.3).
func (t *Addresses) learnPrefix(p wire.AdvertPrefix) {
	now, count := t.layer.clock.Now(), 0
	for i := range t.all {
		a := &t.all[i]
		if a.origin != advertised {
			continue
		}
		if count++; a.prefix.Masked() == p.Prefix {
			a.preferredUntil = endOf(p.Preferred, now)
			a.validUntil = max(endOf(p.Valid, now), min(a.validUntil, now.Add(safeLifetime)))
			return
		}
	}
	a := t.newAddress(t.stableAddr(p.Prefix, 0), advertised)
	if p.Valid > 0 && count < MaxAdvertisedAddrs && t.find(a.prefix.Addr()) == nil {
		a.preferredUntil, a.validUntil = endOf(p.Preferred, now), endOf(p.Valid, now)
		t.all = append(t.all, a)
	}
}

func (t *Addresses) deadline() clock.Instant {
	at := clock.Never
	for _, a := range t.all {
		at = min(at, a.stepAt, a.validUntil)
	}
	return at
}

// age ends lifetimes, and takes checks for duplicates a step further.
// Every sibling runs the same timers, but only the first sends the solicitation.
func (t *Addresses) age() {
	l, now := t.layer, t.layer.clock.Now()
	t.all = slices.DeleteFunc(t.all, func(a address) bool { return a.validUntil <= now })
	for i := range t.all {
		switch a := &t.all[i]; {
		case a.stepAt > now:
		case l.awaitsCarrier():
			a.state, a.stepAt = unchecked, now.Add(CheckTime/10)
		case a.state == checking:
			a.state, a.stepAt = usable, clock.Never
			if a.prefix.Addr().IsLinkLocalUnicast() {
				l.Groups.repeatReports() // routers ignore those from :: (RFC 3810 section 5.2.13)
				l.adverts.solicit()
			}
		case l.Link.sink != nil && (!l.siblings.IsFirst() || l.Neighbours.askForDuplicate(a.prefix.Addr())):
			a.state, a.stepAt = checking, now.Add(CheckTime)
		default:
			a.stepAt = now.Add(CheckTime / 10)
		}
	}
}

// restartChecks begins the unfinished checks again, since their solicitations may have been lost.
func (t *Addresses) restartChecks() {
	for i := range t.all {
		if a := &t.all[i]; a.tentative() {
			a.state, a.stepAt = unchecked, t.layer.clock.Now().Add(checkDelay)
		}
	}
}

// onDuplicate gives up a tentative address that another host has or wants (RFC 4862 section 5.4.5).
func (t *Addresses) onDuplicate(a *address) {
	if a.origin == given || a.retries == MaxIdentifierRetries {
		a.state, a.stepAt = duplicate, clock.Never
	} else {
		a.retries++
		a.prefix, a.state, a.stepAt = t.stableAddr(a.prefix, a.retries), unchecked, t.layer.clock.Now().Add(checkDelay)
	}
	t.layer.refresh()
}
