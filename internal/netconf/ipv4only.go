package netconf

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

func isUnicast4(addr netip.Addr) bool { return addr.Is4() && isUnicast(addr) }

// Addrs reads addresses with prefix lengths, at least one.
func Addrs(setting, text string) (addrs []netip.Prefix, err error) {
	cure := "give a free IPv4 address of the link's network and its prefix length, such as " + setting + "=198.18.0.2/24"
	for _, item := range splitList(text) {
		prefix, err := netip.ParsePrefix(item)
		switch {
		case err != nil:
			return nil, fmt.Errorf("%s: %q is not an address with a prefix length; %s", setting, item, cure)
		case !isUnicast4(prefix.Addr()):
			return nil, fmt.Errorf("%s: %s is not an IPv4 unicast address; %s", setting, prefix.Addr(), cure)
		case isReservedIn(prefix, prefix.Addr()):
			return nil, fmt.Errorf("%s: %s is its subnet's own or broadcast address; %s", setting, prefix, cure)
		case slices.ContainsFunc(addrs, func(p netip.Prefix) bool { return p.Addr() == prefix.Addr() }):
			return nil, fmt.Errorf("%s: %s is there twice; give each address once", setting, prefix.Addr())
		}
		addrs = append(addrs, prefix)
	}
	if len(addrs) == 0 {
		return nil, fmt.Errorf("%s is not set; %s", setting, cure)
	}
	return addrs, nil
}

// Gateway reads a router's address, or nothing.
func Gateway(setting, text string, addrs []netip.Prefix) (netip.Addr, error) {
	if text = strings.TrimSpace(text); text == "" {
		return netip.Addr{}, nil
	}
	gateway, err := netip.ParseAddr(text)
	if err != nil || !isUnicast4(gateway) {
		return gateway, fmt.Errorf("%s=%q is not an IPv4 unicast address; give the router's, without a prefix length", setting, text)
	}
	reachable := false
	for _, prefix := range addrs {
		if prefix.Addr() == gateway {
			return gateway, fmt.Errorf("%s=%s is the stack's own address; give the router's", setting, gateway)
		}
		if isReservedIn(prefix, gateway) {
			return gateway, fmt.Errorf("%s=%s is the subnet's own or broadcast address; give the router's", setting, gateway)
		}
		reachable = reachable || prefix.Contains(gateway) || prefix.IsSingleIP()
	}
	if !reachable {
		return gateway, fmt.Errorf("%s=%s is outside the stack's subnet; give a router on the link", setting, gateway)
	}
	return gateway, nil
}

// Pool reads FIRST-LAST, one address, or nothing. They must be free hosts in the subnet of own.
func Pool(setting, text string, own netip.Prefix, gateway netip.Addr) (pool []netip.Addr, err error) {
	if strings.TrimSpace(text) == "" {
		return nil, nil
	}
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	first, firstErr := netip.ParseAddr(strings.TrimSpace(from))
	last, lastErr := netip.ParseAddr(strings.TrimSpace(to))
	if firstErr != nil || lastErr != nil || !first.Is4() || !last.Is4() || last.Less(first) {
		return nil, fmt.Errorf("%s=%q is not a range of IPv4 addresses; write it as 198.18.0.10-198.18.0.19", setting, text)
	}
	for addr := first; !last.Less(addr); addr = addr.Next() {
		switch {
		case !own.Contains(addr) || isReservedIn(own, addr) || !isUnicast4(addr):
			return nil, fmt.Errorf("%s: %s is not a host in %s; give a range within that subnet", setting, addr, own.Masked())
		case addr == own.Addr() || addr == gateway:
			return nil, fmt.Errorf("%s: %s is the shared address or the gateway; give a range without it", setting, addr)
		case len(pool) == MaxPool:
			return nil, fmt.Errorf("%s has more than %d addresses; give a shorter range", setting, MaxPool)
		}
		pool = append(pool, addr)
	}
	return pool, nil
}
