package netconf

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

// A Setting is the text of a flag or variable, with its name.
type Setting struct{ Name, Text string }

// A Config says how a stack is to get its addresses and routes.
type Config struct {
	Addrs []netip.Prefix
	// Routes begins with the gateways, as default routes.
	Routes []Route
	// DHCP asks for an IPv4 lease, and implies SLAAC, which follows router advertisements.
	DHCP, SLAAC bool
	// Host shares the addresses and routes of the host's kernel. The other fields are then empty.
	Host bool
}

// Given returns the fixed addresses and routes.
func (n Config) Given() Network { return Network{Addrs: n.Addrs, Routes: n.Routes} }

// Bounds on what may be configured.
const (
	MaxAddrs  = 64
	MaxRoutes = 256
)

// spacedEquals would split a route in three, since white space also separates items.
var spacedEquals = regexp.MustCompile(`\s*=\s*`)

// Parse reads addresses and the words dhcp, slaac and host; a router for each
// family; and routes as PREFIX=ROUTER or PREFIX=link. Only addr is needed.
func Parse(addr, gateway, routes Setting) (n Config, err error) {
	if err := n.readAddrs(addr); err != nil {
		return Config{}, err
	}
	var origins []Setting // of each route
	for i, s := range []Setting{gateway, routes} {
		for _, item := range splitList(spacedEquals.ReplaceAllString(s.Text, "=")) {
			route, err := []func(setting, text string) (Route, error){readGateway, readRoute}[i](s.Name, item)
			switch {
			case n.Host:
				err = fmt.Errorf("%s is set, but %s=host follows the kernel's routes; use `ip route` in its place", s.Name, addr.Name)
			case err != nil:
			case slices.ContainsFunc(n.Routes, func(r Route) bool { return r.To == route.To }):
				err = fmt.Errorf("%s: the way to %s is there twice; give one router for it", s.Name, route.To)
			case len(n.Routes) == MaxRoutes:
				err = fmt.Errorf("%s has more than %d routes; give fewer and shorter prefixes", s.Name, MaxRoutes)
			}
			if err != nil {
				return Config{}, err
			}
			n.Routes, origins = append(n.Routes, route), append(origins, s)
		}
	}
	for i, route := range n.Routes {
		if err := n.checkRoute(origins[i].Name, route); err != nil {
			return Config{}, err
		}
	}
	return n, nil
}

func (n *Config) readAddrs(s Setting) error {
	cure := "give a free address of the link's network and its prefix length, such as " + s.Name + "=198.18.0.2/24, or dhcp, slaac or host"
	items := splitList(s.Text)
	if len(items) == 0 {
		return fmt.Errorf("%s is not set; %s", s.Name, cure)
	}
	for _, item := range items {
		prefix, err := netip.ParsePrefix(item)
		bare, _ := netip.ParseAddr(item)
		switch word := strings.ToLower(item); {
		case word == "dhcp":
			n.DHCP, n.SLAAC = true, true
		case word == "slaac":
			n.SLAAC = true
		case word == "host" && len(items) > 1:
			return fmt.Errorf("%s: host takes all of the interface's addresses; give it alone", s.Name)
		case word == "host":
			n.Host = true
		case isUnicast(bare):
			return fmt.Errorf("%s: %s lacks a prefix length; give that of its subnet, such as %[1]s=%[3]s", s.Name, bare, usualSubnet(bare))
		case err != nil:
			return fmt.Errorf("%s: %q is not an address with a prefix length; %s", s.Name, item, cure)
		case !isUnicast(prefix.Addr()):
			return fmt.Errorf("%s: %s is not a unicast address; %s", s.Name, prefix.Addr(), cure)
		case isReservedIn(prefix, prefix.Addr()):
			return fmt.Errorf("%s: %s is its subnet's own or broadcast address; %s", s.Name, prefix, cure)
		case n.Given().Has(prefix.Addr()):
			return fmt.Errorf("%s: %s is there twice; give each address once", s.Name, prefix.Addr())
		case len(n.Addrs) == MaxAddrs:
			return fmt.Errorf("%s has more than %d addresses; give fewer", s.Name, MaxAddrs)
		default:
			n.Addrs = append(n.Addrs, prefix)
		}
	}
	return nil
}

func usualSubnet(addr netip.Addr) netip.Prefix {
	if addr.Is4() {
		return netip.PrefixFrom(addr, 24)
	}
	return netip.PrefixFrom(addr, 64)
}

func readGateway(setting, text string) (Route, error) {
	router, err := netip.ParseAddr(text)
	if router.IsLinkLocalUnicast() {
		router = router.WithZone("") // a stack has one link
	}
	if err != nil || !isUnicast(router) {
		return Route{}, fmt.Errorf("%s: %q is not a router's address; give one such as 198.18.0.1 or fe80::1, without a prefix length", setting, text)
	}
	return Route{To: netip.PrefixFrom(router, 0).Masked(), Via: router}, nil
}

func readRoute(setting, text string) (route Route, err error) {
	to, via, _ := strings.Cut(text, "=")
	if host, notHost := netip.ParseAddr(to); notHost == nil && host.Zone() == "" {
		route.To = netip.PrefixFrom(host, host.BitLen())
	} else {
		route.To, err = netip.ParsePrefix(to)
	}
	switch {
	case err != nil || via == "" || route.To.Addr().Is4In6():
		return route, fmt.Errorf("%s: %q is not a route; give PREFIX=ROUTER or PREFIX=link, such as 198.19.0.0/16=198.18.0.1", setting, text)
	case route.To != route.To.Masked():
		return route, fmt.Errorf("%s: %s has bits set past its length; give %s", setting, route.To, route.To.Masked())
	case strings.EqualFold(via, "link"):
		return route, nil
	}
	gateway, err := readGateway(setting, via)
	route.Via = gateway.Via
	if err == nil && route.Via.Is4() != route.To.Addr().Is4() {
		err = fmt.Errorf("%s: %s cannot lead to %s; give a router of the same family", setting, route.Via, route.To)
	}
	return route, err
}

func (n Config) checkRoute(setting string, route Route) error {
	is4, router := route.To.Addr().Is4(), route.Via
	// What is learnt from the network cannot be checked here.
	learnt := is4 && n.DHCP || !is4 && n.SLAAC
	hasFamily, reachable := learnt, learnt || !router.IsValid() || !is4 && router.IsLinkLocalUnicast()
	for _, prefix := range n.Addrs {
		switch {
		case prefix.Addr().Is4() != is4:
			continue
		case prefix.Addr() == router:
			return fmt.Errorf("%s: %s is the stack's own address; give the router's", setting, router)
		case is4 && isReservedIn(prefix, router): // IPv6's first address is that of the subnet's routers
			return fmt.Errorf("%s: %s is the subnet's own or broadcast address; give the router's", setting, router)
		}
		hasFamily, reachable = true, reachable || prefix.Contains(router) || prefix.IsSingleIP()
	}
	switch {
	case !hasFamily:
		family := "IPv6"
		if is4 {
			family = "IPv4"
		}
		return fmt.Errorf("%s has an %s route, but the stack has no %[2]s address; give it one, or leave that route out", setting, family)
	case !reachable && !slices.ContainsFunc(n.Routes, func(r Route) bool { return !r.Via.IsValid() && r.To.Contains(router) }):
		return fmt.Errorf("%s: %s is outside the stack's subnet; give a router on the link", setting, router)
	}
	return nil
}
