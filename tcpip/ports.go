package tcpip

import (
	"net/netip"
	"syscall"
)

// A PortBlock is a run of ports.
type PortBlock struct {
	First uint16
	Count int
}

// Linux's range of ephemeral ports.
const (
	firstEphemeral = 32768
	ephemeralPorts = 61000 - firstEphemeral
)

var linuxEphemeral = PortBlock{firstEphemeral, ephemeralPorts}

// SetEphemeral replaces the ports that the stack picks from, with blocks of one size, which it keeps.
func (s *Stack) SetEphemeral(blocks []PortBlock) { s.ephemeral = blocks }

// pickPort returns an ephemeral port that take accepts, searching from a
// random one (RFC 6056 section 3.3.1).
func (s *Stack) pickPort(take func(port uint16) bool) (uint16, bool) {
	if len(s.ephemeral) == 0 {
		return 0, false
	}
	size := s.ephemeral[0].Count
	total := size * len(s.ephemeral)
	// Siblings share a seed, so each takes its own share of the numbers.
	index, count := s.position()
	var start int
	for i := range count {
		if n := s.random.IntN(total); i == index {
			start = n
		}
	}
	for i := range total {
		n := (start + i) % total
		if port := s.ephemeral[n/size].First + uint16(n%size); take(port) {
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
	port := at.Port()
	if port == 0 {
		var ok bool
		if port, ok = s.pickPort(free); !ok {
			return at, s.noPorts(syscall.EADDRINUSE)
		}
	} else if !free(port) {
		return at, syscall.EADDRINUSE
	}
	return netip.AddrPortFrom(addr, port), nil
}
