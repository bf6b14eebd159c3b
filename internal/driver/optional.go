package driver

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
