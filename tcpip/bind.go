package tcpip

import (
	"net/netip"
	"slices"
	"syscall"

	"github.com/duet/duet/tcpip/internal/ip"
)

// A socketTable holds a stack's listeners or its UDP sockets. A socket is bound to one address, to all
// of a family (0.0.0.0 or ::), or to all of both (the invalid address). That and its port are its key.
type socketTable[S Listener | UDPSocket] struct {
	byAddr map[netip.AddrPort]*S
	addrs  []netip.Addr // every address in the keys, and maybe more
	ports  *portTable
}

func newSocketTable[S Listener | UDPSocket](ports *portTable) socketTable[S] {
	return socketTable[S]{byAddr: map[netip.AddrPort]*S{}, ports: ports}
}

// wildcard is the key of a socket that is bound to every address of both families.
func wildcard(port uint16) netip.AddrPort { return netip.AddrPortFrom(netip.Addr{}, port) }

func unspecified(family netip.Addr) netip.Addr {
	if family.Is4() {
		return netip.IPv4Unspecified()
	}
	return netip.IPv6Unspecified()
}

// covers reports whether a socket bound to wide takes all that one bound to addr would.
func covers(wide, addr netip.Addr) bool {
	return !wide.IsValid() || wide == addr || addr.IsValid() && wide == unspecified(addr)
}

// overlap reports whether two sockets cannot share a port. One that is bound to
// a multicast group shares it with all others, so that each group can have its own.
func overlap(a, b netip.Addr) bool {
	return a == b || !a.IsMulticast() && !b.IsMulticast() && (covers(a, b) || covers(b, a))
}

// bindable reports whether addr is a wildcard or one of the stack's own.
func bindable(own *ip.Addresses, addr netip.Addr) bool {
	return !addr.IsValid() || addr.IsUnspecified() || own.Bindable(addr)
}

// lookup returns the socket that takes what is sent to local.
func (t *socketTable[S]) lookup(local netip.AddrPort) *S {
	if socket := t.byAddr[wildcard(local.Port())]; socket != nil {
		return socket
	}
	if socket := t.byAddr[local]; socket != nil {
		return socket
	}
	return t.byAddr[netip.AddrPortFrom(unspecified(local.Addr()), local.Port())]
}

// uses reports whether any socket is bound to a port.
func (t *socketTable[S]) uses(port uint16) bool {
	return slices.ContainsFunc(t.addrs, func(addr netip.Addr) bool { return t.byAddr[netip.AddrPortFrom(addr, port)] != nil })
}

// bind enters a socket and returns its key. The port must be one that suits. For port zero it picks such a port.
func (t *socketTable[S]) bind(socket *S, at netip.AddrPort, suits func(uint16) bool) (netip.AddrPort, error) {
	addr, port := at.Addr(), at.Port()
	free := func(port uint16) bool {
		return suits(port) && !slices.ContainsFunc(t.addrs, func(other netip.Addr) bool {
			return overlap(other, addr) && t.byAddr[netip.AddrPortFrom(other, port)] != nil
		})
	}
	if port == 0 {
		var ok bool
		if port, ok = t.ports.pickForBind(free); !ok {
			return at, t.ports.exhausted(syscall.EADDRINUSE)
		}
	} else if !free(port) {
		return at, syscall.EADDRINUSE
	}
	if !slices.Contains(t.addrs, addr) {
		t.addrs = append(t.addrs, addr)
	}
	key := netip.AddrPortFrom(addr, port)
	t.byAddr[key] = socket
	return key, nil
}

// prune keeps a stack whose addresses come and go from remembering them all.
func (t *socketTable[S]) prune() {
	bound := map[netip.Addr]bool{}
	for key := range t.byAddr {
		bound[key.Addr()] = true
	}
	t.addrs = slices.DeleteFunc(t.addrs, func(addr netip.Addr) bool { return !bound[addr] })
}
