package libos

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"
)

func isTCP(network string) bool { return network == "tcp" || network == "tcp4" || network == "tcp6" }
func isUDP(network string) bool { return network == "udp" || network == "udp4" || network == "udp6" }

// fitsNetwork reports whether a network, such as "udp4", has addr's family.
func fitsNetwork(addr netip.Addr, network string) bool {
	return !strings.HasSuffix(network, "4") && addr.Is6() || !strings.HasSuffix(network, "6") && addr.Is4()
}

// networkOf narrows a network, such as "udp", to addr's family.
func networkOf(network string, addr netip.Addr) string {
	if addr.Is4() {
		return network[:3] + "4"
	}
	return network[:3] + "6"
}

func unspecifiedLike(addr netip.Addr) netip.Addr {
	if addr.Is4() {
		return netip.IPv4Unspecified()
	}
	return netip.IPv6Unspecified()
}

// resolve returns the IP addresses and the port that address stands for, IPv4 first. An empty host is the unspecified address.
func resolve(ctx context.Context, resolver *net.Resolver, network, address string) ([]netip.AddrPort, error) {
	if address == "" {
		address = ":0"
	}
	host, service, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	port, err := resolver.LookupPort(ctx, network, service)
	if err != nil {
		return nil, err
	}
	family := "ip" + strings.TrimLeft(network, "tcpud")
	addrs := []netip.Addr{netip.IPv4Unspecified()}
	if host != "" {
		if addrs, err = resolver.LookupNetIP(ctx, family, host); err != nil {
			return nil, err
		}
	} else if family == "ip6" {
		addrs[0] = netip.IPv6Unspecified()
	}
	_, zone, _ := strings.Cut(host, "%") // the lookup drops the zone
	found := make([]netip.AddrPort, len(addrs))
	for i, addr := range addrs {
		found[i] = netip.AddrPortFrom(addr.Unmap().WithZone(zone), uint16(port))
	}
	slices.SortStableFunc(found, func(a, b netip.AddrPort) int { return a.Addr().BitLen() - b.Addr().BitLen() })
	return found, nil
}

// netAddr returns addr as package net would put it in an error.
func netAddr(network string, addr netip.AddrPort) net.Addr {
	if isUDP(network) {
		return net.UDPAddrFromAddrPort(addr)
	}
	return net.TCPAddrFromAddrPort(addr)
}
