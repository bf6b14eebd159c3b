package sibling

import (
	"net/netip"

	"github.com/duet/duet/nic"
)

// A Flow identifies a TCP connection. It holds no pointer, and hashes quickly.
type Flow struct {
	Local, Remote         [16]byte
	LocalPort, RemotePort uint16
}

// FlowOf returns the flow between two ends.
func FlowOf(local, remote netip.AddrPort) Flow {
	return Flow{local.Addr().As16(), remote.Addr().As16(), local.Port(), remote.Port()}
}

// Siblings joins stacks that share addresses and a link, each on queues of its
// own. A connection stays on the stack that opened it, and a UDP port p on the
// stack whose index is p modulo their count. Listeners must be opened on all.
// Frames that land on the right stack never come here.
type Siblings interface {
	// Position returns this stack's index, and the number of stacks.
	Position() (index, count int)
	// Claim makes this stack the owner of a flow that has none, and returns its owner.
	Claim(Flow) (owner int)
	// Owner looks a flow up.
	Owner(Flow) (owner int, found bool)
	// Release gives up a claim.
	Release(Flow)
	// CountMembers adds change to the number of all the stacks' sockets that are in a group, and returns it.
	CountMembers(group netip.Addr, change int) int
	// Pass copies a frame, for another stack's InputPassed. It may lose it.
	Pass(to int, frame nic.Frame)
}

// Steering is Siblings that know how the link spreads frames over them.
type Steering interface {
	Siblings
	// Home returns the stack that should take a flow which nobody owns and whose
	// segment has landed here. It gives the same answer for each of them.
	Home(Flow) (owner int)
	// Suits reports false if segments from remote to local are known to land on a queue that is not this stack's.
	Suits(local, remote netip.AddrPort) bool
	// PassAll is Pass for several frames.
	PassAll(to int, frames []nic.Frame)
}

// An Arrival is a frame that is being processed, and where it came from.
type Arrival struct {
	nic.Frame
	Passed  bool // it came from a sibling, so it goes no further
	Looped  bool // it came from this stack
	Batched bool // its memory lasts until the end of a batch
}
