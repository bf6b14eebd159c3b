package tcpip

import (
	"net/netip"
	"slices"
	"syscall"

	"github.com/duet/duet/nic"
)

// A Route says how to reach some addresses.
type Route struct {
	To netip.Prefix
	// Via is a router. If it is not valid, the addresses are on the link.
	Via netip.Addr
	// Source, if valid, is the address to send from.
	Source netip.Addr
}

// An Observer hears what a stack needs from its surroundings. It must not call the stack.
type Observer interface {
	// NetworkChanged says that [Stack.Network] or [Stack.Filter] would now answer differently.
	NetworkChanged()
	// Solicit says that a Borrowed stack wants a neighbour's hardware address, or doubts the one that it has.
	Solicit(addr netip.Addr)
}

// A Network is what a stack was given and has learnt.
type Network struct {
	// Addrs are the addresses that can be used.
	Addrs []netip.Prefix
	// Tentative addresses are being checked, and Duplicates turned out to be another host's.
	Tentative, Duplicates []netip.Addr
	Routes                []Route
	// DNS are the name servers that routers advertise (RFC 8106).
	DNS []netip.Addr
}

// SetNetwork replaces the addresses and routes that the stack was given.
func (s *Stack) SetNetwork(addrs []netip.Prefix, routes []Route) {
	s.config.Addrs, s.config.Routes = slices.Clone(addrs), slices.Clone(routes)
}

// Network returns a copy of the present state.
func (s *Stack) Network() Network {
	return Network{Addrs: slices.Clone(s.config.Addrs), Routes: slices.Clone(s.config.Routes)}
}

// Filter returns what the stack needs to receive.
func (s *Stack) Filter() (f nic.Filter) {
	for _, prefix := range s.config.Addrs {
		f.Addrs = append(f.Addrs, prefix.Addr())
	}
	return f
}

// SetNeighbour tells the stack a neighbour's hardware address.
func (s *Stack) SetNeighbour(addr netip.Addr, mac nic.MAC) {
	if n := s.neighbours.byAddr[addr]; n != nil {
		n.learn(mac)
	}
}

// Source returns the address that the stack would send to remote from.
func (s *Stack) Source(remote netip.Addr) (netip.Addr, error) {
	p, err := s.route(netip.Addr{}, remote)
	return p.local, err
}

// Join makes the socket hear a multicast group.
func (u *UDPSocket) Join(netip.Addr) error { return syscall.ENOPROTOOPT }

// Leave undoes Join.
func (u *UDPSocket) Leave(netip.Addr) error { return syscall.EADDRNOTAVAIL }

// BindDHCP binds the port of a DHCP client.
func (s *Stack) BindDHCP(r Receiver) (*UDPSocket, error) {
	return s.BindUDP(wildcard(68), netip.AddrPort{}, r)
}
