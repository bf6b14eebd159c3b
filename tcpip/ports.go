package tcpip

import (
	"net/netip"
	"syscall"
)

// Linux's range of ephemeral ports.
const (
	firstEphemeral = 32768
	ephemeralPorts = 61000 - firstEphemeral
)

// pickPort returns an ephemeral port that take accepts, searching from a
// random one (RFC 6056 section 3.3.1).
func (s *Stack) pickPort(take func(port uint16) bool) (uint16, bool) {
	// Siblings share a seed, so each takes its own share of the numbers.
	index, count := s.position()
	var start int
	for i := range count {
		if n := s.random.IntN(ephemeralPorts); i == index {
			start = n
		}
	}
	for i := range ephemeralPorts {
		if port := uint16(firstEphemeral + (start+i)%ephemeralPorts); take(port) {
			return port, true
		}
	}
	return 0, false
}

// wildcard is the key of a socket that is bound to every address.
func wildcard(port uint16) netip.AddrPort { return netip.AddrPortFrom(netip.Addr{}, port) }

func lookup[S Listener | UDPSocket](bound map[netip.AddrPort]*S, local netip.AddrPort) *S {
	if socket := bound[wildcard(local.Port())]; socket != nil {
		return socket
	}
	return bound[local]
}

// bind checks an address to bind to and returns its key in bound. For port
// zero it picks a port that suits.
func bind[S Listener | UDPSocket](s *Stack, bound map[netip.AddrPort]*S, at netip.AddrPort, suits func(uint16) bool) (netip.AddrPort, error) {
	addr := at.Addr()
	if addr.IsUnspecified() {
		addr = netip.Addr{}
	}
	if addr.IsValid() && !s.owns(addr) {
		return at, syscall.EADDRNOTAVAIL
	}
	free := func(port uint16) bool {
		for _, prefix := range s.config.Addrs {
			overlaps := !addr.IsValid() || addr == prefix.Addr()
			if overlaps && lookup(bound, netip.AddrPortFrom(prefix.Addr(), port)) != nil {
				return false
			}
		}
		return suits(port)
	}
	port, ok := at.Port(), false
	if port == 0 {
		port, ok = s.pickPort(free)
	} else {
		ok = free(port)
	}
	if !ok {
		return at, syscall.EADDRINUSE
	}
	return netip.AddrPortFrom(addr, port), nil
}
