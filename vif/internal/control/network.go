package control

import (
	"net/netip"
	"slices"

	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/tcpip"
)

// A Network is a stack's addresses and routes.
type Network struct {
	Addrs  []netip.Prefix  `json:"addrs"`
	Routes []netconf.Route `json:"routes"`
}

// Equal compares two networks.
func (n Network) Equal(other Network) bool {
	return slices.Equal(n.Addrs, other.Addrs) && slices.Equal(n.Routes, other.Routes)
}

// First returns the address that stands for all in a listing. It is not valid if there is none.
func (n Network) First() (first netip.Prefix) {
	if len(n.Addrs) > 0 {
		first = n.Addrs[0]
	}
	return first
}

// Hosts returns the addresses without their prefix lengths.
func (n Network) Hosts() []netip.Addr {
	hosts := make([]netip.Addr, len(n.Addrs))
	for i, prefix := range n.Addrs {
		hosts[i] = prefix.Addr()
	}
	return hosts
}

// StackRoutes returns the routes as a stack takes them.
func (n Network) StackRoutes() []tcpip.Route {
	routes := make([]tcpip.Route, len(n.Routes))
	for i, route := range n.Routes {
		routes[i] = tcpip.Route(route)
	}
	return routes
}

// For returns the network as it is for a stack with other addresses in its subnets.
func (n Network) For(addrs []netip.Addr) (own Network) {
	for _, addr := range addrs {
		if i := slices.IndexFunc(n.Addrs, func(p netip.Prefix) bool { return p.Contains(addr) }); i >= 0 {
			own.Addrs = append(own.Addrs, netip.PrefixFrom(addr, n.Addrs[i].Bits()))
		}
	}
	for _, route := range n.Routes {
		if slices.ContainsFunc(addrs, func(addr netip.Addr) bool { return addr.Is4() == route.To.Addr().Is4() }) {
			own.Routes = append(own.Routes, netconf.Route{To: route.To, Via: route.Via})
		}
	}
	return own
}
