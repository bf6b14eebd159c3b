package libos

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"

	"github.com/duet/duet/libos/internal/engine"
	"github.com/duet/duet/libos/internal/loopback"
)

// Listen is [net.Listen].
func (st *Stack) Listen(network, address string) (net.Listener, error) {
	local, onStack, err := st.placeListener(network, address, isTCP(network))
	if err != nil {
		return nil, err
	}
	if onStack {
		ln, err := listenOnStack(st, network, local, st.engine.Listen, func(ln *engine.Listener) *loopback.Port {
			return loopback.TCP(network, engine.EndpointOf(ln.Addr()).Port(), ln.Include)
		})
		if err != nil {
			return nil, err
		}
		if st.host != nil {
			// For clients on the host, and behind its other interfaces. Without it the stack still serves its own.
			if kernel, err := st.host.ports.Listen(network, withPortOf(ln.Addr(), local)); err == nil {
				ln.Include(kernel)
				markAsDuets(ln, network, ln.Addr())
			}
		}
		return ln, nil
	}
	ln, err := net.Listen(network, kernelAddress(local, address))
	if err != nil {
		return nil, err
	}
	if st.relay != nil && isTCP(network) {
		st.sayLocalIsSlow()
		ln, err = st.relay.Listen(ln.(*net.TCPListener), network)
	} else {
		err = st.kernel.add(ln.(kernelSocket))
	}
	if err != nil {
		return nil, listenError(network, nil, err)
	}
	return ln, nil
}

// ListenPacket is [net.ListenPacket]. On the local link, UDP sockets are the kernel's.
func (st *Stack) ListenPacket(network, address string) (net.PacketConn, error) {
	local, onStack, err := st.placeListener(network, address, isUDP(network))
	if err != nil {
		return nil, err
	}
	if onStack {
		c, err := listenOnStack(st, network, local, st.engine.ListenUDP, udpLoopback(network, isGroup(address)))
		if err != nil {
			return nil, err
		}
		if st.host != nil {
			if kernel, err := st.host.ports.ListenUDP(network, withPortOf(c.LocalAddr(), local)); err == nil {
				c.Include(kernel)
				markAsDuets(c, network, c.LocalAddr())
			}
		}
		return c, nil
	}
	c, err := net.ListenPacket(network, kernelAddress(local, address))
	if err != nil {
		return nil, err
	}
	if err := st.kernel.add(c.(kernelSocket)); err != nil {
		return nil, listenError(network, nil, err)
	}
	return c, nil
}

func isGroup(address string) bool {
	group, _ := netip.ParseAddrPort(address)
	return group.Addr().IsMulticast()
}

func withPortOf(bound net.Addr, local netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(local.Addr(), bound.(interface{ AddrPort() netip.AddrPort }).AddrPort().Port())
}

// kernelAddress keeps package net from looking up a name that the stack has resolved.
func kernelAddress(resolved netip.AddrPort, asked string) string {
	if resolved.IsValid() {
		return resolved.String()
	}
	return asked
}

func listenError(network string, addr net.Addr, err error) error {
	return &net.OpError{Op: "listen", Net: network, Addr: addr, Err: err}
}

// placeListener decides whether an address is the stack's to bind, or the kernel's.
func (st *Stack) placeListener(network, address string, spoken bool) (local netip.AddrPort, onStack bool, err error) {
	if st.closing.Err() != nil {
		return local, false, listenError(network, nil, net.ErrClosed)
	}
	if !st.ownsLink() || !spoken {
		return local, false, nil
	}
	found, err := resolve(context.Background(), st.resolver, network, address)
	if err != nil {
		return local, false, listenError(network, nil, err)
	}
	local = found[0]
	addr := local.Addr()
	if isUDP(network) && addr.IsMulticast() { // which package net takes for a wildcard
		addr = unspecifiedLike(addr)
		local = netip.AddrPortFrom(addr, local.Port())
	}
	switch {
	case addr.IsLoopback(), st.host != nil && !addr.IsUnspecified() && !st.hasAddr(addr):
		return local, false, nil
	case strings.HasSuffix(network, "6") && !st.engine.SpeaksIPv6():
		err := fmt.Errorf("%w; give the stack an IPv6 address, or use %q", syscall.EAFNOSUPPORT, network[:3])
		return local, false, listenError(network, netAddr(network, local), err)
	case addr.IsUnspecified() && (network == "tcp" || network == "udp"): // both families, as in package net
		local = netip.AddrPortFrom(netip.Addr{}, local.Port())
	}
	return local, true, nil
}

func (st *Stack) hasAddr(addr netip.Addr) bool {
	return slices.ContainsFunc(st.engine.Addrs(), func(p netip.Prefix) bool { return p.Addr() == addr.WithZone("") })
}
