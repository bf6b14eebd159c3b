//go:build ignore

package ip

import (
	"crypto/sha256"
	"net/netip"
	"slices"
	"time"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

const (
	// checkDelay lets the link's filter and the group's report go ahead of a check.
	checkDelay = 20 * time.Millisecond
	// checkTime is how long an address's holder has to object (RFC 4862 section 5.4).
	checkTime = time.Second
	// maxIdentifierRetries is how often a duplicate is replaced (RFC 7217 section 6).
	maxIdentifierRetries = 3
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

	stepAt                     Instant // of its check
	preferredUntil, validUntil Instant
}

func (a address) is6() bool       { return a.prefix.Addr().Is6() }
func (a address) tentative() bool { return a.state < usable }

// owns reports whether addr is the stack's, and can be used.
func (s *Stack) owns(addr netip.Addr) bool {
	for i := range s.net.current.Addrs {
		if s.net.current.Addrs[i].Addr() == addr {
			return true
		}
	}
	return false
}

// address finds one in any state.
func (s *Stack) address(addr netip.Addr) *address {
	for i := range s.net.addrs {
		if a := &s.net.addrs[i]; a.prefix.Addr() == addr {
			return a
		}
	}
	return nil
}

func (s *Stack) newAddress(prefix netip.Prefix, origin addressOrigin) address {
	a := address{prefix: prefix, origin: origin, state: usable, stepAt: Never, preferredUntil: Never, validUntil: Never}
	if a.is6() && s.config.Role.ManagesAddrs() {
		a.state, a.stepAt = unchecked, s.now.add(checkDelay)
	}
	return a
}

func (s *Stack) setGivenAddrs(prefixes []netip.Prefix) {
	var addrs []address
	holds := func(addr netip.Addr) bool {
		return slices.ContainsFunc(addrs, func(a address) bool { return a.prefix.Addr() == addr })
	}
	for _, prefix := range prefixes {
		if !prefix.IsValid() || !wire.IsUnicast(prefix.Addr()) || holds(prefix.Addr()) {
			continue
		}
		a := s.newAddress(prefix, given)
		if old := s.address(prefix.Addr()); old != nil {
			a.state, a.stepAt = old.state, old.stepAt
		}
		addrs = append(addrs, a)
	}
	for _, a := range s.net.addrs {
		if a.origin != given && !holds(a.prefix.Addr()) {
			addrs = append(addrs, a)
		}
	}
	s.net.addrs = addrs
}

// keepLinkLocal gives the stack a link-local address for as long as it runs IPv6.
func (s *Stack) keepLinkLocal() {
	n := &s.net
	switch {
	case !s.config.Role.ManagesAddrs() || n.identity == nic.MAC{}:
	case !s.config.Autoconfigure && !slices.ContainsFunc(n.addrs, func(a address) bool { return a.is6() && a.origin == given }):
		n.addrs = slices.DeleteFunc(n.addrs, address.is6)
	case !slices.ContainsFunc(n.addrs, func(a address) bool { return linkLocalPrefix.Contains(a.prefix.Addr()) }):
		n.addrs = append(n.addrs, s.newAddress(s.stableAddr(linkLocalPrefix, 0), linkLocal))
	}
}

// stableAddr follows RFC 7217 section 5. It leaves Seed out, which changes with each run.
func (s *Stack) stableAddr(subnet netip.Prefix, retries uint8) netip.Prefix {
	addr := subnet.Masked().Addr().As16()
	hash := sha256.Sum256(slices.Concat(addr[:], s.net.identity[:], []byte{retries}, []byte(s.config.Identity)))
	copy(addr[identifierBits/8:], hash[:])
	return netip.PrefixFrom(netip.AddrFrom16(addr), subnet.Bits())
}

// ageAddrs ends lifetimes, and takes checks a step further. Every sibling keeps the time, and one asks.
func (s *Stack) ageAddrs() {
	n := &s.net
	n.addrs = slices.DeleteFunc(n.addrs, func(a address) bool { return a.validUntil <= s.now })
	for i := range n.addrs {
		switch a := &n.addrs[i]; {
		case a.stepAt > s.now:
		case a.state == checking:
			a.state, a.stepAt = usable, Never
			if a.prefix.Addr().IsLinkLocalUnicast() {
				s.repeatReports() // routers ignore those from :: (RFC 3810 section 5.2.13)
				s.solicitRouters()
			}
		case s.sink != nil && (!s.leads() || s.askForHolder(a.prefix.Addr())):
			a.state, a.stepAt = checking, s.now.add(checkTime)
		default:
			a.stepAt = s.now.add(checkTime / 10)
		}
	}
}

// onDuplicate gives up a tentative address that another host has or wants (RFC 4862 section 5.4.5).
func (s *Stack) onDuplicate(a *address) {
	if a.origin == given || a.retries == maxIdentifierRetries {
		a.state, a.stepAt = duplicate, Never
	} else {
		a.retries++
		a.prefix, a.state, a.stepAt = s.stableAddr(a.prefix, a.retries), unchecked, s.now.add(checkDelay)
	}
	s.net.refresh()
}
