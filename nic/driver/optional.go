package driver

import (
	"net/netip"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver/rss"
)

// A Carrier is a [nic.Link] that knows the state of its wire.
type Carrier interface {
	// Up reports whether the device is up and has a carrier. Any goroutine may
	// call it at any time, without privilege. It is false after Close.
	Up() bool
}

// A Gatherer is a [nic.Queue] that can send the end of a super-frame from where it is.
type Gatherer interface {
	// StageHead is Stage for a frame of size bytes and then tail. The head holds
	// at least the headers, offload has a SegmentSize, and tail stays valid until a Flush leaves nothing pending,
	// or until the last Flush before the link is closed.
	// Unless the link takes only ports, nothing but the kernel reads tail, and it does so once.
	StageHead(size int, tail []byte, offload nic.Offload) []byte
}

// A Steerer is a [nic.Link] that knows how its device spreads TCP connections over queues.
type Steerer interface {
	// QueueOf returns the index of the queue on which segments from remote to
	// local arrive, if that is known. It does not block, and any goroutine may call it.
	QueueOf(local, remote netip.AddrPort) (queue int, known bool)
}

// A Hasher is a [Steerer] that can describe its hash, for another process to apply.
type Hasher interface {
	// Hash returns what QueueOf goes by. Its slices must not be changed.
	Hash() rss.Table
}

// A PortRange is a run of TCP or of UDP ports.
type PortRange struct {
	UDP   bool
	First uint16
	Count int
}

// A PortFilterer is a Link or a Holder that was opened with [Options.PortsOnly].
// Without that its methods fail. Any goroutine may call them, beside the queues' calls.
type PortFilterer interface {
	// TakePorts diverts those ports of the filter's addresses from the host, with the ICMP errors about them.
	TakePorts(PortRange) error
	// ReturnPorts gives them back.
	ReturnPorts(PortRange) error
}

// An Owner is the user and group on whose behalf frames are sent.
type Owner struct {
	UID int `json:"uid"`
	GID int `json:"gid"`
}

// An OwnerSetter is a [nic.Link] that may pass frames through the host's firewall and routing rules, which can match their owner.
type OwnerSetter interface {
	// SetOwner names the owner of the frames that are staged on a queue from now on. Nil, as at first, is the process that
	// opened the link. Only the queue's user may call it. It needs CAP_NET_RAW, and has no effect without CAP_SETUID and CAP_SETGID.
	SetOwner(queue int, owner *Owner)
}

// A Pollable is a [nic.Queue] whose user may sleep in an epoll set of its own, in
// place of Arm and Wait.
type Pollable interface {
	// Descriptor returns a descriptor that is readable while Receive has a
	// frame. It is only for polling, and is valid until the link is closed.
	// Take it out of the set before that: closing does not, if the link is held.
	//
	// It may stay silent while the device is down or gone, so a sleeper must
	// also call Receive now and then.
	Descriptor() int
}
