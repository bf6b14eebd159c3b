package libos

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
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
		ln, err := listenOnStack(network, local, st.takeover, st.engine.Listen)
		if err != nil {
			return nil, err
		}
		return ln, nil
	}
	ln, err := net.Listen(network, kernelAddress(local, address))
	if err != nil {
		return nil, err
	}
	if st.relay != nil && isTCP(network) {
		sayLocalIsSlow()
		ln, err = st.engine.Front(ln, st.relay)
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
		c, err := listenOnStack(network, local, st.takeover, st.engine.ListenUDP)
		if err != nil {
			return nil, err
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
	if local = found[0]; local.Addr().IsLoopback() {
		return local, false, nil
	}
	if strings.HasSuffix(network, "6") {
		return local, false, listenError(network, netAddr(network, local), fmt.Errorf("%w; Duet speaks IPv4, so use %q", syscall.EAFNOSUPPORT, network[:3]))
	}
	return local, true, nil
}

type stackSocket interface {
	io.Closer
	JoinKernel(loopback netip.Addr) error
}

// maxPortAttempts bounds the search for a port that is also free on the kernel's loopback.
const maxPortAttempts = 8

// listenOnStack binds a socket and, if it is a wildcard, joins the kernel's loopback to it where it can.
func listenOnStack[S stackSocket](network string, local netip.AddrPort, takeover bool, bind func(string, netip.AddrPort) (S, error)) (S, error) {
	for attempt := 1; ; attempt++ {
		socket, err := bind(network, local)
		if errors.Is(err, syscall.EADDRNOTAVAIL) && !local.Addr().IsUnspecified() {
			err = fmt.Errorf("%w; listen on DUET_ADDR, or leave the host out", err)
		}
		if err != nil {
			return socket, listenError(network, netAddr(network, local), err)
		}
		if !local.Addr().IsUnspecified() {
			return socket, nil
		}
		err = joinLoopback(socket, network)
		if errors.Is(err, syscall.EADDRINUSE) && local.Port() == 0 && attempt < maxPortAttempts {
			_ = socket.Close()
			continue
		}
		if errors.Is(err, syscall.EADDRINUSE) && takeover {
			go inheritLoopback(socket, network)
		}
		return socket, nil
	}
}

func joinLoopback(socket stackSocket, network string) error {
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
