package tcpip

import (
	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/tcpip/internal/clock"
	"github.com/duet/duet/tcpip/internal/ip"
	"github.com/duet/duet/tcpip/internal/sibling"
)

// These types are defined in other packages, because the stack's parts share them.
type (
	// An Instant is a reading of a monotonic clock that starts at zero.
	Instant = clock.Instant
	// A Route says how to reach some addresses.
	Route = netconf.Route
	// A Network is the addresses, routes and name servers that a stack was given and has learnt.
	Network = netconf.Network
	// A Sink takes outgoing frames, as a nic.Queue does.
	Sink = ip.Sink
	// An Observer hears that the network has changed, or that the kernel must be asked for a neighbour.
	Observer = ip.Observer
	// A Flow identifies a TCP connection.
	Flow = sibling.Flow
	// Siblings joins stacks that share addresses and a link, each on queues of its own.
	Siblings = sibling.Siblings
	// Steering is Siblings that know how the link spreads frames over them.
	Steering = sibling.Steering
)

// Never is later than every instant.
const Never = clock.Never
