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

	"github.com/duet/duet/libos/internal/engine"
)

// A binding is what a program has asked to listen on.
type binding struct {
	network string
	// local has no valid address for the wildcard of both families.
	local netip.AddrPort
	// shareable lets other programs bind the same kernel port, as package net does for multicast.
	shareable bool
	// mayChangePort is true while another port can be tried in place of one that the kernel has given out.
	mayChangePort bool
}

func (at binding) isWildcard() bool {
	return !at.local.Addr().IsValid() || at.local.Addr().IsUnspecified()
}

func (at binding) addr() net.Addr { return netAddr(at.network, at.local) }

func (b *linkBackend) listen(network, address string) (net.Listener, error) {
	if !isTCP(network) {
		return b.kernel.listen(network, address)
	}
	at, onKernel, err := b.resolveBinding(network, address)
	if err != nil {
		return nil, err
	}
	if onKernel {
		return b.kernel.listen(network, at.local.String())
	}
	ln, err := bind(at, b.engine.Listen, b.split.extendListener)
	if err != nil {
		return nil, listenError(network, at.addr(), b.names.apply(err))
	}
	return b.netd.WrapListener(ln, network), nil
}

func (b *linkBackend) listenPacket(network, address string) (net.PacketConn, error) {
	if !isUDP(network) {
		return b.kernel.listenPacket(network, address)
	}
	at, onKernel, err := b.resolveBinding(network, address)
	if err != nil {
		return nil, err
	}
	if onKernel {
		return b.kernel.listenPacket(network, at.local.String())
	}
	c, err := bind(at, b.engine.ListenUDP, b.split.extendUDP)
	if err != nil {
		return nil, listenError(network, at.addr(), b.names.apply(err))
	}
	return c, nil
}

// resolveBinding looks address up, and decides whether the kernel or the engine binds it.
func (b *linkBackend) resolveBinding(network, address string) (at binding, onKernel bool, err error) {
	found, err := resolve(context.Background(), b.resolver, network, address)
	if err != nil {
		return at, false, listenError(network, nil, err)
	}
	addr, port := found[0].Addr(), found[0].Port()
	at = binding{network: network, shareable: isUDP(network) && addr.IsMulticast()}
	if at.shareable { // package net binds the wildcard for a multicast address
		addr = unspecifiedLike(addr)
	}
	at.local = netip.AddrPortFrom(addr, port)
	switch {
	case b.split.kernelBinds(addr):
		return at, true, nil
	case strings.HasSuffix(network, "6") && !b.engine.SpeaksIPv6():
		err := fmt.Errorf("%w; give the stack an IPv6 address, or use %q", syscall.EAFNOSUPPORT, network[:3])
		return at, false, listenError(network, at.addr(), err)
	case addr.IsUnspecified() && (network == "tcp" || network == "udp"): // both families, as in package net
		at.local = netip.AddrPortFrom(netip.Addr{}, port)
	}
	return at, false, nil
}

// An engineSocket is an [engine.Listener] or an [engine.PacketConn].
type engineSocket interface {
	io.Closer
	AlsoClose(io.Closer)
}

var (
	_ engineSocket = (*engine.Listener)(nil)
	_ engineSocket = (*engine.PacketConn)(nil)
)

// maxPortAttempts bounds the search for a port that is also free in the kernel.
const maxPortAttempts = 8

// errChangePort is the answer of a kernelSplit to a binding that may change its port, and should.
var errChangePort = errors.New("the kernel has given the port out")

// bind opens an engine's socket, and then lets extend add its kernel sockets.
func bind[S engineSocket](at binding, open func(string, netip.AddrPort) (S, error), extend func(S, binding) error) (none S, _ error) {
	for attempt := 1; ; attempt++ {
		socket, err := open(at.network, at.local)
		if errors.Is(err, syscall.EADDRNOTAVAIL) && !at.isWildcard() {
			err = fmt.Errorf("%w; listen on DUET_ADDR, or leave the host out", err)
		}
		if err != nil {
			return none, err
		}
		at.mayChangePort = at.local.Port() == 0 && attempt < maxPortAttempts
		err = extend(socket, at)
		if err == nil {
			return socket, nil
		}
		defer socket.Close() // not sooner, or the next attempt could get the same port
		if !errors.Is(err, errChangePort) {
			return none, err
		}
	}
}

func listenError(network string, addr net.Addr, err error) error {
	return &net.OpError{Op: "listen", Net: network, Addr: addr, Err: err}
}
