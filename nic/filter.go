package nic

import "net/netip"

// A Filter says which traffic is the stack's.
type Filter struct {
	// Addrs are the stack's unicast addresses, tentative ones too. Their packets, and
	// the ARP requests and neighbour solicitations for them, are the stack's alone.
	Addrs []netip.Addr
	// Groups are the multicast groups that the stack has joined, all-nodes among
	// them if it runs IPv6. The host still receives them too, if it shares the device.
	Groups []netip.Addr
	// BroadcastPorts are the UDP ports on which the stack hears IPv4 broadcasts, as the host does.
	BroadcastPorts []uint16
	// DHCP asks for a copy of every datagram to port 68, whatever address it is for.
	DHCP bool
}

// A Filterer is a Link that is sure to receive only what it was asked for.
type Filterer interface {
	// SetFilter replaces the filter, and loses no frame that both of them take.
	// Any goroutine may call it, beside the queues' calls. It may block briefly.
	SetFilter(Filter) error
}
