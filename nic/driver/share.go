package driver

import "net/netip"

// A Sharer is an open [nic.Link] that another process can take over once this one
// has died. The descriptors stay the link's, and are valid until Close.
type Sharer interface {
	// Share returns what the driver's Resume needs, by the rules of [Holder]. If the
	// error matches [errors.ErrUnsupported], the other process must open the link afresh.
	Share() (Handover, error)
	Claimer
}

// A Claimer is a [nic.Link] or a [Holder] whose device can be kept for the next link. The descriptors stay the link's, and are valid until Close.
type Claimer interface {
	// Claim returns descriptors that keep the device as it is while nobody has the link
	// open. See [Options.Claim]. They carry the privilege of this process.
	Claim() (Handover, error)
	// KeepClaimed has Close leave the device to whoever has a copy of the claim.
	KeepClaimed()
}

// A Flow is a TCP connection.
type Flow struct{ Local, Remote netip.AddrPort }

// MaxFlows bounds the flows that a link diverts one by one.
const MaxFlows = 1 << 16

// A FlowFilterer is a [PortFilterer] that was opened with the claim of a dead
// process, and so also receives the flows that were kept for that process.
type FlowFilterer interface {
	// ReturnAllFlows gives those flows back to the host.
	ReturnAllFlows()
}
