package tcpip

import (
	"errors"
	"math"
	"math/rand/v2"
	"net/netip"
	"slices"
	"syscall"

	"github.com/duet/duet/tcpip/internal/ip"
	"github.com/duet/duet/tcpip/internal/sibling"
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

// steeredTries, for each sibling, bounds the ports that a dial passes over for landing on another queue.
const steeredTries = 32

// restingPorts is how many of the UDP ports that were closed last are picked only if no other is free.
// It is half of the smallest range that a stack picks from.
const restingPorts = 32

// ErrNoPorts says that a stack whose role has only some ports needs more ephemeral ones; see [Stack.SetEphemeral].
var ErrNoPorts = errors.New("no ephemeral port is free")

// A portTable picks ephemeral ports. If the stack has only some ports, it also counts their connections.
type portTable struct {
	random    *rand.Rand
	siblings  *sibling.Dispatcher
	ephemeral []PortBlock
	users     []int32 // by local port; nil if the stack has all ports
	resting   [restingPorts]uint16
	rested    int // how many ports have entered resting
}

func newPortTable(role Role, random *rand.Rand, siblings *sibling.Dispatcher) portTable {
	if role.HasSomePorts() {
		return portTable{random: random, siblings: siblings, users: make([]int32, 1<<16)}
	}
	return portTable{random: random, siblings: siblings, ephemeral: []PortBlock{{firstEphemeral, ephemeralPorts}}}
}

// SetEphemeral replaces the ports that the stack picks from. The blocks must be of one size, and the stack keeps the slice.
func (s *Stack) SetEphemeral(blocks []PortBlock) { s.ports.ephemeral = blocks }

// UsesTCP reports whether the stack has a listener on a port or, if its role has only some ports, a connection that is not in TIME-WAIT.
func (s *Stack) UsesTCP(port uint16) bool {
	return s.ports.users != nil && s.ports.users[port] > 0 || s.Listens(port)
}

// Listens reports whether the stack has a listener on a port.
func (s *Stack) Listens(port uint16) bool { return s.listeners.uses(port) }

// UsesUDP reports whether the stack has a UDP socket on a port.
func (s *Stack) UsesUDP(port uint16) bool { return s.udp.uses(port) }

func (t *portTable) countUser(port uint16, change int32) {
	if t.users != nil {
		t.users[port] += change
	}
}

// exhausted returns the error for having run out of ports, which is errno unless more can be had.
func (t *portTable) exhausted(errno syscall.Errno) error {
	if t.users != nil {
		return ErrNoPorts
	}
	return errno
}

// pick returns an ephemeral port that take accepts, searching from a
// random one (RFC 6056 section 3.3.1). It gives up after some tries.
func (t *portTable) pick(tries int, take func(port uint16) bool) (uint16, bool) {
	if len(t.ephemeral) == 0 {
		return 0, false
	}
	size := t.ephemeral[0].Count
	total := size * len(t.ephemeral)
	// Siblings share a seed, so each takes its own share of the random numbers.
	index, count := t.siblings.Position()
	var start int
	for i := range count {
		if n := t.random.IntN(total); i == index {
			start = n
		}
	}
	for i := range min(total, tries) {
		n := (start + i) % total
		if port := t.ephemeral[n/size].First + uint16(n%size); take(port) {
			return port, true
		}
	}
	return 0, false
}

// rest notes that a UDP socket has left a port. A new socket there would get the late answers of
// the old one, and firewalls would take its datagrams for those of a flow that they had accepted.
func (t *portTable) rest(port uint16) {
	t.resting[t.rested%restingPorts] = port
	t.rested++
}

// pickForBind is pick, but prefers a port that is not resting.
func (t *portTable) pickForBind(take func(port uint16) bool) (uint16, bool) {
	if port, ok := t.pick(math.MaxInt, func(port uint16) bool { return !slices.Contains(t.resting[:], port) && take(port) }); ok {
		return port, true
	}
	return t.pick(math.MaxInt, take)
}

// pickForDial is pick, but prefers a port whose answers land on this stack's queue.
func (t *portTable) pickForDial(path *ip.Path, remote netip.AddrPort, take func(port uint16) bool) (uint16, bool) {
	if steering := t.siblings.Steering(); steering != nil && !path.Loops() {
		_, count := t.siblings.Position()
		suits := func(port uint16) bool {
			return steering.Suits(netip.AddrPortFrom(path.Local, port), remote) && take(port)
		}
		if port, ok := t.pick(steeredTries*count, suits); ok {
			return port, true
		}
	}
	return t.pick(math.MaxInt, take)
}
