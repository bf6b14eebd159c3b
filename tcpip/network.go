package tcpip

import (
	"net/netip"
	"slices"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
)

// Attach makes the stack send on a link, in place of any other. Connections
// carry on, and frames for the former hardware address are still taken. With a
// nil sink, frames are lost until the next Attach.
func (s *Stack) Attach(sink Sink, link nic.Info) {
	oldMTU := s.ip.Link.Info().MTU
	s.ip.Attach(sink, link)
	s.followMTU(oldMTU)
}

// SetLinkState follows a change of the attached link: its hardware address, MTU, offloads or carrier. Connections
// carry on. The stack announces its addresses when the network may have lost sight of it.
func (s *Stack) SetLinkState(state driver.State) {
	oldMTU := s.ip.Link.Info().MTU
	s.ip.SetLinkState(state)
	s.followMTU(oldMTU)
}

// followMTU forgets the paths' MTUs when the link's grows, as Linux does, since the link itself may have been their limit.
func (s *Stack) followMTU(old int) {
	mtu := s.ip.Link.Info().MTU
	s.pool.SetMTU(mtu)
	if mtu <= old {
		return
	}
	s.ip.ForgetPathMTUs()
	for _, c := range s.conns.byKey {
		c.snd.ExpireLowerMSS(s.clock.Now())
	}
}

// Expect makes the stack take frames for a link that it receives on and has yet to send on.
func (s *Stack) Expect(mac nic.MAC) { s.ip.Link.Expect(mac) }

// SetNetwork replaces the addresses and routes that the stack was given, and
// keeps those that it has learnt. Open connections follow the new routes. Those
// on an address that goes wait, as on Linux, and resume if it returns.
func (s *Stack) SetNetwork(addrs []netip.Prefix, routes []Route) {
	s.listeners.prune()
	s.udp.prune()
	s.ip.SetNetwork(addrs, routes)
}

// SetLeasedMTU limits IPv4 packets to what a DHCP server has said. Zero, or any size that is too small, lifts the limit.
func (s *Stack) SetLeasedMTU(mtu int) { s.ip.SetLeasedMTU(mtu) }

// Network returns a copy of the present state.
func (s *Stack) Network() Network { return s.ip.Network() }

// Source returns the address that the stack would send to remote from.
func (s *Stack) Source(remote netip.Addr) (netip.Addr, error) { return s.ip.Source(remote) }

// Filter returns what the stack needs to receive.
func (s *Stack) Filter() nic.Filter {
	f := s.ip.Filter()
	f.DHCP = s.dhcp != nil
	for _, u := range s.udp.byAddr {
		if u.hearsBroadcasts() {
			f.BroadcastPorts = append(f.BroadcastPorts, u.local.Port())
		}
	}
	slices.Sort(f.BroadcastPorts)
	f.BroadcastPorts = slices.Compact(f.BroadcastPorts)
	return f
}

// Announce tells the link where the stack's addresses and groups now are, if the stack's role answers for them.
func (s *Stack) Announce() { s.ip.Announce() }

// Probe asks whether another host has an IPv4 address, without claiming it (RFC 5227 section 2.1.1).
// It sends nothing while a stack that has just started waits for a carrier.
func (s *Stack) Probe(addr netip.Addr) { s.ip.Neighbours.Probe(addr) }

// Holder returns the other host that has shown itself at an address since the last Probe for it.
func (s *Stack) Holder(addr netip.Addr) (_ nic.MAC, found bool) {
	if mac, found := s.ip.Neighbours.Lookup(addr); found && mac != s.ip.Link.Info().MAC {
		return mac, true
	}
	return nic.MAC{}, false
}

// SetNeighbour tells the stack a neighbour's hardware address. The zero address makes it forget.
func (s *Stack) SetNeighbour(addr netip.Addr, mac nic.MAC) { s.ip.Neighbours.Set(addr, mac) }

// Resolving reports whether frames are waiting for a neighbour's hardware address.
func (s *Stack) Resolving() bool { return s.ip.Neighbours.QueuedBytes() > 0 }
