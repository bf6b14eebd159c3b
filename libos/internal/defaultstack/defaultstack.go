package defaultstack

import (
	"context"
	"net"
	"net/netip"

	"github.com/duet/duet/libos/internal/engine"
	"github.com/duet/duet/libos/internal/netdconn"
	"github.com/duet/duet/libos/internal/shm"
)

// Access is the default stack, which may not be open yet.
var Access interface {
	// Settings reads the environment, and opens nothing.
	Settings() (Settings, error)
	// Streams lists the connections in shared memory, and opens nothing.
	Streams() *shm.Group
	// WarnOfMistakes logs, once, the variables that are misspelt or have no effect.
	WarnOfMistakes()
	// Open opens the stack if need be. Its settings must not have KernelSockets.
	Open() (Stack, error)
	// NameServerDialer returns the Dial of a resolver that asks the stack's name servers, through dial.
	NameServerDialer(dial DialFunc) DialFunc
	// Drain closes the sockets of a stack that is open on a link, and shuts it down once its peers
	// have acknowledged everything. If ctx ends first, the rest is left to the finisher.
	Drain(ctx context.Context)
}

// Hooked is set, before any socket is opened, in a program whose package net runs on the default stack.
var Hooked bool

// A DialFunc is [net.Dialer.DialContext].
type DialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// Settings is what the environment says of the stack.
type Settings struct {
	// KernelSockets is true for the links local and kernel, and Local for the first.
	KernelSockets, Local bool
	// Interface names the kernel's interface that is an xdp: or tap: link, and HostAddrs says that the stack shares its addresses.
	Interface string
	HostAddrs bool
	// Addrs is nil unless all of the stack's addresses are given.
	Addrs []netip.Prefix
}

// A Stack is open on a link.
type Stack interface {
	Engine() *engine.Engine
	// Netd is nil on a direct link.
	Netd() *netdconn.Netd
	// KernelBinds, KernelReaches and KernelRetries report whether a listener, a dial, or a dial that has failed is left to the kernel.
	KernelBinds(local netip.Addr) bool
	KernelReaches(remote netip.Addr) bool
	KernelRetries(err error) bool
	// Listen and ListenUDP bind as libos's functions do, with the kernel sockets for local clients. The network's
	// name ends in 4 or 6 unless local's address is the invalid one, which is the wildcard of both families.
	Listen(network string, local netip.AddrPort) (*engine.Listener, error)
	ListenUDP(network string, local netip.AddrPort, shareable bool, reader engine.KernelReader) (*engine.PortShare, error)
}
