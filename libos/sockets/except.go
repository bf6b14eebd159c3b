//go:build linux && (amd64 || arm64)

package sockets

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// exceptions are the listening ports and the destinations that DUET_EXCEPT keeps on the kernel.
type exceptions struct {
	ports        []portRange
	destinations []netip.Prefix
}

type portRange struct{ first, last uint16 }

func parseExceptions(text string) (e exceptions, _ error) {
	for item := range strings.FieldsSeq(strings.ReplaceAll(text, ",", " ")) {
		if ports, ok := parsePortRange(item); ok {
			e.ports = append(e.ports, ports)
		} else if prefix, ok := parseDestination(item); ok {
			e.destinations = append(e.destinations, prefix)
		} else {
			return exceptions{}, fmt.Errorf("duet: DUET_EXCEPT: %q is neither a listening port nor a destination; give a list such as :9090,:8000-8100,10.0.0.0/8,2001:db8::1", item)
		}
	}
	return e, nil
}

func parsePortRange(text string) (_ portRange, ok bool) {
	from, to, isRange := strings.Cut(strings.TrimPrefix(text, ":"), "-")
	if !isRange {
		to = from
	}
	first, firstErr := strconv.ParseUint(from, 10, 16)
	last, lastErr := strconv.ParseUint(to, 10, 16)
	return portRange{uint16(first), uint16(last)}, firstErr == nil && lastErr == nil && first <= last
}

func parseDestination(text string) (_ netip.Prefix, ok bool) {
	prefix, err := netip.ParsePrefix(text)
	if addr, addrErr := netip.ParseAddr(text); addrErr == nil && addr.Zone() == "" {
		prefix, err = netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	return prefix, err == nil && !prefix.Addr().Is4In6() // a mapped prefix would match nothing
}

func (e *exceptions) hasPort(port uint16) bool {
	return slices.ContainsFunc(e.ports, func(r portRange) bool { return r.first <= port && port <= r.last })
}

func (e *exceptions) hasDestination(addr netip.Addr) bool {
	return slices.ContainsFunc(e.destinations, func(p netip.Prefix) bool { return p.Contains(addr.WithZone("")) })
}
