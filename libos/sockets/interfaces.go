//go:build linux && (amd64 || arm64)

package sockets

import (
	"cmp"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"

	"github.com/duet/duet/internal/system/kernelsocket"
)

// The stack's own addresses are listed on an interface that the kernel does not have.
const (
	interfaceName  = "duet0"
	interfaceIndex = kernelsocket.DuetInterfaceIndex
	interfaceMTU   = 1500
	loopbackIndex  = 1
)

func (env *environment) hasInterface() bool {
	return testStack == nil && env.err == nil && !env.KernelSockets && !env.HostAddrs
}

// kernelIndex returns the index of an xdp: or tap: link's interface, or zero.
var kernelIndex = sync.OnceValue(func() uint32 {
	if name := currentEnvironment().Interface; name != "" {
		if found, err := net.InterfaceByName(name); err == nil {
			return uint32(found.Index)
		}
	}
	return 0
})

// isOwnIndex reports whether an interface's index, which may be zero for any, names the stack's link.
func isOwnIndex(index uint32) bool {
	return index == 0 || index == interfaceIndex || index == kernelIndex()
}

// isOnOtherLink reports whether an address has the zone of one of the kernel's other interfaces.
func (env *environment) isOnOtherLink(addr netip.Addr) bool {
	zone := addr.Zone()
	if index, err := strconv.ParseUint(cmp.Or(zone, "0"), 10, 32); err == nil {
		return !isOwnIndex(uint32(index))
	}
	return zone != interfaceName && zone != env.Interface
}

// indexOf returns the index of the interface that has an address of a socket's.
func indexOf(addr netip.Addr) uint32 {
	switch {
	case addr.IsLoopback():
		return loopbackIndex
	case currentEnvironment().HostAddrs:
		return kernelIndex()
	}
	return interfaceIndex
}

// Interfaces adds Duet's interface to the kernel's answer for an index, which is zero for all. It comes
// straight after loopback, for the programs that take the first interface with an address. It opens no link.
func Interfaces(index int, kernel []net.Interface) []net.Interface {
	if index != 0 && index != interfaceIndex || !currentEnvironment().hasInterface() {
		return kernel
	}
	const flags = net.FlagUp | net.FlagRunning | net.FlagBroadcast | net.FlagMulticast
	return slices.Insert(kernel, min(1, len(kernel)), net.Interface{Index: interfaceIndex, MTU: interfaceMTU, Name: interfaceName, Flags: flags})
}

// InterfaceAddrs adds Duet's addresses to the kernel's answer for an interface, which is nil for all.
// It opens the link only if the network or netd supplies them, and leaves them out if that fails.
func InterfaceAddrs(ifi *net.Interface, kernel []net.Addr) []net.Addr {
	env := currentEnvironment()
	if ifi != nil && ifi.Index != interfaceIndex || !env.hasInterface() {
		return kernel
	}
	prefixes := env.Addrs
	if prefixes == nil || env.stack.Load() != nil {
		if stack, err := env.open(); err == nil {
			prefixes = stack.Engine().Addrs()
		}
	}
	var own []net.Addr
	for _, prefix := range prefixes {
		ip := prefix.Addr().As16()
		own = append(own, &net.IPNet{IP: ip[:], Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())})
	}
	// With `duet netd --addr host`, the kernel has the same addresses.
	kernel = slices.DeleteFunc(kernel, func(addr net.Addr) bool {
		return slices.ContainsFunc(own, func(other net.Addr) bool { return other.String() == addr.String() })
	})
	afterLoopback := slices.IndexFunc(kernel, func(addr net.Addr) bool {
		network, ok := addr.(*net.IPNet)
		return !ok || !network.IP.IsLoopback()
	})
	if afterLoopback < 0 {
		afterLoopback = len(kernel)
	}
	return slices.Insert(kernel, afterLoopback, own...)
}
