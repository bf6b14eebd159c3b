package forward

import (
	"net/netip"
	"slices"

	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip"
)

// SetNetwork replaces the shared addresses and the routes, between turns. Each sibling must be told.
func (f *Forwarder) SetNetwork(n netconf.Network) {
	gained := slices.ContainsFunc(n.IPs(), func(addr netip.Addr) bool { return addr.Is6() && addr.IsLinkLocalUnicast() && !f.isShared(addr) })
	f.network, f.shared = n, n.IPs()
	if !f.runsStack {
		return
	}
	f.responder.use(func(s *tcpip.Stack) {
		s.SetNetwork(n.Addrs, n.Routes)
		if gained { // Ethernet switches ignore the MLD reports that were sent without a link-local address.
			s.Announce()
		}
	})
}

// SetLinkState follows a change of the link, between turns. Each sibling must be told.
func (f *Forwarder) SetLinkState(link driver.State) {
	f.info = link.Info
	if f.runsStack {
		f.responder.setLinkState(link)
	}
}

func (f *Forwarder) isShared(addr netip.Addr) bool { return slices.Contains(f.shared, addr) }

func (f *Forwarder) isOurs(addr netip.Addr) bool {
	return f.isShared(addr) || len(f.dedicated) > 0 && f.dedicated[addr] != nil
}

// mayUse reports whether a program may send from addr.
func (f *Forwarder) mayUse(app *App, addr netip.Addr) bool {
	if app.isDedicated() {
		return slices.Contains(app.Addrs, addr)
	}
	return f.isShared(addr)
}

// isGroup reports whether addr is multicast or broadcast, a subnet's own included.
func (f *Forwarder) isGroup(addr netip.Addr) bool {
	return addr.IsMulticast() && !addr.Is4In6() || addr == wire.LimitedBroadcast ||
		slices.ContainsFunc(f.network.Addrs, func(subnet netip.Prefix) bool { return wire.IsBroadcastOf(subnet, addr) })
}
