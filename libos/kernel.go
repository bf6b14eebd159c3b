package libos

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"

	"github.com/duet/duet/internal/system/kernelsocket"
	"github.com/duet/duet/libos/internal/engine"
	"github.com/duet/duet/libos/internal/loopback"
)

// A kernelBackend passes every call to package net, and on any link but kernel lets connections within the machine use shared memory.
// The other back ends use one for the sockets that they leave to the kernel.
type kernelBackend struct {
	*services
	sockets kernelSockets
}

func listenOnKernel(network, address string) (net.Listener, error) {
	return new(net.ListenConfig).Listen(kernelsocket.Background(), network, address)
}

func (b *kernelBackend) listen(network, address string) (net.Listener, error) {
	ln, err := listenOnKernel(network, address)
	if err != nil {
		return nil, err
	}
	if err := b.sockets.add(ln.(kernelSocket)); err != nil {
		return nil, listenError(network, nil, err)
	}
	return loopback.WrapListener(ln, network, b.streams), nil
}

func (b *kernelBackend) listenPacket(network, address string) (net.PacketConn, error) {
	c, err := new(net.ListenConfig).ListenPacket(kernelsocket.Background(), network, address)
	if err != nil {
		return nil, err
	}
	if err := b.sockets.add(c.(kernelSocket)); err != nil {
		return nil, listenError(network, nil, err)
	}
	return c, nil
}

func (b *kernelBackend) listenMulticast(network string, ifi *net.Interface, group *net.UDPAddr) (UDPConn, error) {
	c, err := net.ListenMulticastUDP(network, ifi, group)
	if err != nil {
		return nil, err
	}
	if err := b.sockets.add(c); err != nil {
		return nil, listenError(network, group, err)
	}
	return c, nil
}

func (b *kernelBackend) dial(ctx context.Context, network, address string) (net.Conn, error) {
	c, err := b.dialKernel(ctx, network, address)
	return loopback.Wrap(c, network, b.streams), err
}

func (b *kernelBackend) dialKernel(ctx context.Context, network, address string) (net.Conn, error) {
	return (&net.Dialer{Resolver: b.resolver}).DialContext(kernelsocket.Context(ctx), network, address)
}

var errKernelSockets = errors.New("it runs with DUET_LINK=kernel; use the system's ss and tcpdump")

func (b *kernelBackend) addrs() []netip.Prefix                { return nil }
func (b *kernelBackend) nameServers() []netip.AddrPort        { return nil }
func (b *kernelBackend) mode() Mode                           { return Kernel }
func (b *kernelBackend) switchTo(context.Context, Mode) error { return errCannotSwitch }
func (b *kernelBackend) loops() *engine.Engine                { return nil }
func (b *kernelBackend) inspector() (inspector, error)        { return nil, errKernelSockets }

func (b *kernelBackend) shutdown(context.Context) error {
	b.sockets.closeAll()
	return nil
}

// A kernelSocket is a listener or packet socket of package net.
type kernelSocket interface {
	io.Closer
	syscall.Conn
}

// kernelSockets remembers the sockets that a stack has returned unwrapped, so that Shutdown can close them.
type kernelSockets struct {
	mu     sync.Mutex
	open   []kernelSocket
	closed bool
}

func (k *kernelSockets) add(socket kernelSocket) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.closed {
		_ = socket.Close()
		return net.ErrClosed
	}
	if len(k.open) == cap(k.open) { // the list is about to grow, so first drop the sockets that the program has closed
		k.open = slices.DeleteFunc(k.open, isClosed)
	}
	k.open = append(k.open, socket)
	return nil
}

func isClosed(socket kernelSocket) bool {
	raw, err := socket.SyscallConn()
	return err != nil || raw.Control(func(uintptr) {}) != nil
}

func (k *kernelSockets) closeAll() {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, socket := range k.open {
		_ = socket.Close()
	}
	k.open, k.closed = nil, true
}
