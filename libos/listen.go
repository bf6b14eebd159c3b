package libos

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"time"
)

// Listen is [net.Listen].
func (st *Stack) Listen(network, address string) (net.Listener, error) {
	local, onStack, err := st.placeListener(network, address, isTCP(network))
	if err != nil {
		return nil, err
	}
	if onStack {
		ln, err := listenOnStack(st, network, local, st.engine.Listen)
		if err != nil {
			return nil, err
		}
		if st.host != nil {
			// For clients on the host, and behind its other interfaces. Without it the stack still serves its own.
			if kernel, err := st.host.ports.Listen(network, withPortOf(ln.Addr(), local)); err == nil {
				ln.Include(kernel)
			}
		}
		return ln, nil
	}
	ln, err := net.Listen(network, kernelAddress(local, address))
	if err != nil {
		return nil, err
	}
	if st.relay != nil && isTCP(network) {
		sayLocalIsSlow()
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
		c, err := listenOnStack(st, network, local, st.engine.ListenUDP)
		if err != nil {
			return nil, err
		}
		if st.host != nil {
			if kernel, err := st.host.ports.ListenUDP(network, withPortOf(c.LocalAddr(), local)); err == nil {
				c.Include(kernel)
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
	found, err := st.resolve(context.Background(), network, address)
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

type stackSocket interface {
	io.Closer
	JoinKernel(loopback netip.Addr) error
}

// maxPortAttempts bounds the search for a port that is also free on the kernel's loopback.
const maxPortAttempts = 8

// listenOnStack binds a socket and, if it is a wildcard, joins the kernel's loopback to it where it can.
func listenOnStack[S stackSocket](st *Stack, network string, local netip.AddrPort, bind func(string, netip.AddrPort) (S, error)) (S, error) {
	wildcard := !local.Addr().IsValid() || local.Addr().IsUnspecified()
	for attempt := 1; ; attempt++ {
		socket, err := bind(network, local)
		if errors.Is(err, syscall.EADDRNOTAVAIL) && !wildcard {
			err = fmt.Errorf("%w; listen on DUET_ADDR, or leave the host out", err)
		}
		if err != nil {
			return socket, listenError(network, netAddr(network, local), err)
		}
		if !wildcard || st.host != nil {
			return socket, nil
		}
		err = joinLoopback(socket, network)
		if errors.Is(err, syscall.EADDRINUSE) && local.Port() == 0 && attempt < maxPortAttempts {
			_ = socket.Close()
			continue
		}
		if errors.Is(err, syscall.EADDRINUSE) && st.takeover {
			go inheritLoopback(socket, network)
		}
		return socket, nil
	}
}

func joinLoopback(socket stackSocket, network string) error {
	if strings.HasSuffix(network, "6") {
		return socket.JoinKernel(netip.IPv6Loopback())
	}
	err := socket.JoinKernel(netip.AddrFrom4([4]byte{127, 0, 0, 1}))
	if err == nil && !strings.HasSuffix(network, "4") {
		_ = socket.JoinKernel(netip.IPv6Loopback())
	}
	return err
}

// inheritLoopback waits for the process whose port was taken over to leave the kernel's loopback too.
func inheritLoopback(socket stackSocket, network string) {
	for errors.Is(joinLoopback(socket, network), syscall.EADDRINUSE) {
		time.Sleep(100 * time.Millisecond)
	}
}
