package tcpip

import (
	"net/netip"
	"slices"
	"syscall"
)

// A socket is bound to one address, to all of a family (0.0.0.0 or ::), or to
// all of both (the invalid address). That and its port are its key.
type socket interface{ Listener | UDPSocket }

// wildcard is the key of a socket that is bound to every address of both families.
func wildcard(port uint16) netip.AddrPort { return netip.AddrPortFrom(netip.Addr{}, port) }

func unspecified(family netip.Addr) netip.Addr {
	if family.Is4() {
		return netip.IPv4Unspecified()
	}
	return netip.IPv6Unspecified()
}

// lookup returns the socket that takes what is sent to local.
func lookup[S socket](bound map[netip.AddrPort]*S, local netip.AddrPort) *S {
	if socket := bound[wildcard(local.Port())]; socket != nil {
		return socket
	}
	if socket := bound[local]; socket != nil {
		return socket
	}
	return bound[netip.AddrPortFrom(unspecified(local.Addr()), local.Port())]
}

// covers reports whether a socket bound to wide takes all that one bound to addr would.
func covers(wide, addr netip.Addr) bool {
	return !wide.IsValid() || wide == addr || addr.IsValid() && wide == unspecified(addr)
}

// overlap reports whether two sockets cannot share a port. One that is bound to
// a multicast group shares it with all others, so that each group can have its own.
func overlap(a, b netip.Addr) bool {
	return a == b || !a.IsMulticast() && !b.IsMulticast() && (covers(a, b) || covers(b, a))
}

// usesPort reports whether any socket is bound to a port.
func usesPort[S socket](s *Stack, bound map[netip.AddrPort]*S, port uint16) bool {
	return slices.ContainsFunc(s.boundAddrs, func(addr netip.Addr) bool { return bound[netip.AddrPortFrom(addr, port)] != nil })
}

// taken reports whether a socket's key overlaps at.
func taken[S socket](s *Stack, bound map[netip.AddrPort]*S, at netip.AddrPort) bool {
	return slices.ContainsFunc(s.boundAddrs, func(addr netip.Addr) bool {
		return overlap(addr, at.Addr()) && bound[netip.AddrPortFrom(addr, at.Port())] != nil
	})
}

// bind checks an address to bind to and returns its key in bound. For port
// zero it picks a port that suits.
func bind[S socket](s *Stack, bound map[netip.AddrPort]*S, at netip.AddrPort, suits func(uint16) bool) (netip.AddrPort, error) {
	if addr := at.Addr(); addr.IsValid() && !addr.IsUnspecified() {
		if a := s.address(addr); a == nil || a.state == duplicate {
			return at, syscall.EADDRNOTAVAIL
		}
	}
	return reserve(s, bound, at, suits)
}

// reserve is bind for any address.
func reserve[S socket](s *Stack, bound map[netip.AddrPort]*S, at netip.AddrPort, suits func(uint16) bool) (netip.AddrPort, error) {
	addr := at.Addr()
	free := func(port uint16) bool { return !taken(s, bound, netip.AddrPortFrom(addr, port)) && suits(port) }
	port := at.Port()
	if port == 0 {
		var ok bool
		if port, ok = s.pickPort(free); !ok {
			return at, s.noPorts(syscall.EADDRINUSE)
		}
	} else if !free(port) {
		return at, syscall.EADDRINUSE
	}
	if !slices.Contains(s.boundAddrs, addr) {
		s.boundAddrs = append(s.boundAddrs, addr)
	}
	return netip.AddrPortFrom(addr, port), nil
}

// pruneBoundAddrs keeps a stack whose addresses come and go from remembering them all.
func (s *Stack) pruneBoundAddrs() {
	bound := map[netip.Addr]bool{}
	for key := range s.listeners {
		bound[key.Addr()] = true
	}
	for key := range s.udp {
		bound[key.Addr()] = true
	}
	s.boundAddrs = slices.DeleteFunc(s.boundAddrs, func(addr netip.Addr) bool { return !bound[addr] })
}
