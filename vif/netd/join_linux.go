package netd

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/duet/duet/internal/addressing/dhcp"
	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/tcpip"
	"github.com/duet/duet/vif/internal/control"
)

// joinPatience bounds the wait for addresses at the start. DHCP has tried five times by then.
const joinPatience = 30 * time.Second

// configure gives the stack the operator's addresses and routes, then the lease's, and the addresses to check.
func (a *agent) configure() {
	given := a.keeper.config.Network
	n := control.Network{Addrs: slices.Clone(given.Addrs), Routes: slices.Clone(given.Routes)}
	if a.lease != nil {
		n.Addrs = append(n.Addrs, a.lease.Addr)
		for _, route := range a.lease.Routes {
			if !slices.ContainsFunc(given.Routes, func(r netconf.Route) bool { return r.To == route.To }) {
				n.Routes = append(n.Routes, route)
			}
		}
	}
	for addr := range a.checking {
		n.Addrs = append(n.Addrs, netip.PrefixFrom(addr, addr.BitLen()))
	}
	a.use().SetNetwork(n.Addrs, n.StackRoutes())
	a.NetworkChanged()
}

// publish passes the stack's addresses on, once their frames can arrive.
func (a *agent) publish() {
	k := a.keeper
	a.refilter()
	old, n := k.network, a.shared()
	if k.setNetwork(n); !slices.Equal(old.Addrs, n.Addrs) {
		a.stack.Announce()
	}
	close(a.changed)
	a.changed, a.outdated = make(chan struct{}), false
}

// shared returns the network for applications. A link-local address comes last, since the first stands for all.
func (a *agent) shared() (n control.Network) {
	own := a.stack.Network()
	var linkLocal []netip.Prefix
	for _, prefix := range own.Addrs {
		addr := prefix.Addr()
		switch _, ofPool := a.checking[addr]; {
		case ofPool:
		case addr.Is4() || slices.Contains(a.keeper.config.Network.Addrs, prefix):
			n.Addrs = append(n.Addrs, prefix)
		case addr.IsLinkLocalUnicast():
			linkLocal = append(linkLocal, prefix)
		case slices.Contains(own.Routes, tcpip.Route{To: prefix.Masked()}):
			n.Addrs = append(n.Addrs, prefix)
		default: // its router does not say that the prefix is on the link (RFC 5942)
			n.Addrs = append(n.Addrs, netip.PrefixFrom(addr, addr.BitLen()))
		}
	}
	n.Addrs = append(n.Addrs, linkLocal...)
	for _, route := range own.Routes[:min(len(own.Routes), netconf.MaxRoutes)] { // they must fit a message
		n.Routes = append(n.Routes, netconf.Route(route))
	}
	return n
}

// nameServers returns the lease's, and then the routers'.
func (a *agent) nameServers() (servers []netip.AddrPort) {
	const dnsPort = 53
	addrs := a.stack.Network().DNS
	if a.lease != nil {
		addrs = slices.Concat(a.lease.DNS, addrs)
	}
	for _, addr := range addrs {
		servers = append(servers, netip.AddrPortFrom(addr, dnsPort))
	}
	return servers
}

// join waits until netd has the addresses that it was asked to have.
func (a *agent) join(ctx context.Context) error {
	k := a.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	asked, link := k.config.Network, k.setup.Link
	firstGiven := func(among []netip.Addr) int {
		return slices.IndexFunc(asked.Addrs, func(p netip.Prefix) bool { return slices.Contains(among, p.Addr()) })
	}
	reachable := func() bool {
		return len(asked.Addrs) > 0 || slices.ContainsFunc(k.network.Hosts(), netip.Addr.IsGlobalUnicast)
	}
	patience, cancel := context.WithTimeout(ctx, joinPatience)
	defer cancel()
	a.await(patience, func(n tcpip.Network) bool {
		return firstGiven(n.Duplicates) >= 0 || len(n.Tentative) == 0 && (a.lease != nil) == asked.DHCP && reachable()
	})
	n := a.stack.Network()
	switch duplicate, unchecked := firstGiven(n.Duplicates), firstGiven(n.Tentative); {
	case ctx.Err() != nil:
	case duplicate >= 0:
		return fmt.Errorf("--addr: another host on %s has %s; give a free address", link, asked.Addrs[duplicate].Addr())
	case unchecked >= 0:
		return fmt.Errorf("--addr: %s could not be checked for duplicates in %v; see that %s is up", asked.Addrs[unchecked].Addr(), joinPatience, link)
	case asked.DHCP && a.lease == nil && reachable():
		k.log.Warn("no DHCP lease yet; going on with the other addresses", "cause", a.client.Trouble())
	case asked.DHCP && a.lease == nil:
		cure := "check the link, --vlan and the server, or give an address"
		if errors.Is(a.client.Trouble(), dhcp.ErrHostsOwn) {
			cure = "use --addr host to share it"
		}
		return fmt.Errorf("--addr dhcp: no lease on %s in %v: %w; %s", link, joinPatience, a.client.Trouble(), cure)
	case !reachable():
		return fmt.Errorf("--addr slaac: no router on %s advertised a usable prefix in %v; check the link and the router, or give an address", link, joinPatience)
	}
	return nil
}
