package netconf

import (
	"net/netip"
	"slices"
)

// A Route says how to reach some addresses. Its JSON is part of netd's control protocol.
type Route struct {
	To netip.Prefix
	// Via is a router, which is taken to be on the link. If it is not valid, the addresses themselves are on the link.
	Via netip.Addr
	// Source, if valid, is the address to send from.
	Source netip.Addr
	// MTU, unless zero, is the largest packet that may take the route.
	MTU int `json:",omitzero"`
	// Unreachable says that nothing may be sent to the addresses. A program of the first release
	// takes the route for one to the link, where no machine beyond a router answers.
	Unreachable bool `json:",omitzero"`
}

// A Network is a stack's IP configuration at one time. Its JSON is part of netd's control protocol.
// Copies share their slices, so nobody changes those in place.
type Network struct {
	// Addrs are the addresses that can be used, each with the length of its subnet.
	Addrs []netip.Prefix `json:"addrs"`
	// Routes leave out those to the subnets of Addrs. Of two routes to one prefix, the first counts.
	Routes []Route `json:"routes"`
	// MTU4 is the limit on IPv4 packets that a DHCP server has set, and MTU6 that of a router on IPv6 packets. Zero is no limit.
	MTU4 int `json:"mtu4,omitzero"`
	MTU6 int `json:"mtu6,omitzero"`
	// DNS are the name servers that a DHCP server and routers (RFC 8106) have named.
	DNS []netip.Addr `json:"-"`
	// Tentative are the addresses that are being checked for duplicates.
	Tentative []netip.Addr `json:"-"`
	// Duplicates are the addresses that turned out to be another machine's.
	Duplicates []netip.Addr `json:"-"`
}

// Equal compares two networks.
func (n Network) Equal(other Network) bool {
	return slices.Equal(n.Addrs, other.Addrs) && slices.Equal(n.Routes, other.Routes) &&
		n.MTU4 == other.MTU4 && n.MTU6 == other.MTU6 && slices.Equal(n.DNS, other.DNS) &&
		slices.Equal(n.Tentative, other.Tentative) && slices.Equal(n.Duplicates, other.Duplicates)
}

// First returns the address that stands for all in a listing. It is not valid if there is none.
func (n Network) First() (first netip.Prefix) {
	if len(n.Addrs) > 0 {
		first = n.Addrs[0]
	}
	return first
}

// IPs returns the addresses without their prefix lengths.
func (n Network) IPs() []netip.Addr {
	ips := make([]netip.Addr, len(n.Addrs))
	for i, prefix := range n.Addrs {
		ips[i] = prefix.Addr()
	}
	return ips
}

// Has reports whether addr is one of Addrs.
func (n Network) Has(addr netip.Addr) bool {
	return slices.ContainsFunc(n.Addrs, func(p netip.Prefix) bool { return p.Addr() == addr })
}

// NameServers returns DNS with the usual port.
func (n Network) NameServers() (servers []netip.AddrPort) {
	for _, addr := range n.DNS {
		servers = append(servers, netip.AddrPortFrom(addr, dnsPort))
	}
	return servers
}

// For returns the addresses and routes of a stack that has other addresses in the same subnets.
func (n Network) For(addrs []netip.Addr) (own Network) {
	for _, addr := range addrs {
		if i := slices.IndexFunc(n.Addrs, func(p netip.Prefix) bool { return p.Contains(addr) }); i >= 0 {
			own.Addrs = append(own.Addrs, netip.PrefixFrom(addr, n.Addrs[i].Bits()))
		}
	}
	for _, route := range n.Routes {
		if slices.ContainsFunc(addrs, func(addr netip.Addr) bool { return addr.Is4() == route.To.Addr().Is4() }) {
			own.Routes = append(own.Routes, Route{To: route.To, Via: route.Via})
		}
	}
	return own
}

// minMTU6 is the least MTU that IPv6 runs over (RFC 8200 section 5).
const minMTU6 = 1280

// SingleMTU returns one MTU that keeps to the link's and to every limit of the network,
// for a stack that can be told no more. It stays high enough for IPv6 if that is in use beyond the link.
func (n Network) SingleMTU(link int) int {
	limits := []int{n.MTU4, n.MTU6}
	for _, route := range n.Routes {
		limits = append(limits, route.MTU)
	}
	const minMTU4 = 576 // RFC 791
	mtu, floor := link, minMTU4
	if slices.ContainsFunc(n.IPs(), func(addr netip.Addr) bool { return addr.Is6() && addr.IsGlobalUnicast() }) {
		floor = minMTU6
	}
	for _, limit := range limits {
		if limit > 0 {
			mtu = min(mtu, max(limit, floor))
		}
	}
	return mtu
}
