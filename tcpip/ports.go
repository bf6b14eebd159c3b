package tcpip

import "math"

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
	return s.searchPorts(math.MaxInt, take)
}

// searchPorts is pickPort, but gives up after some tries.
func (s *Stack) searchPorts(tries int, take func(port uint16) bool) (uint16, bool) {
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
	for i := range min(total, tries) {
		n := (start + i) % total
		if port := s.ephemeral[n/size].First + uint16(n%size); take(port) {
			return port, true
		}
	}
	return 0, false
}
