package engine

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"github.com/duet/duet/internal/system/kernelsocket"
	"github.com/duet/duet/tcpip"
)

// A KernelUDP is a kernel socket that carries some of the datagrams of a [PacketConn]. A *net.UDPConn is one.
type KernelUDP interface {
	io.WriteCloser
	syscall.Conn
	LocalAddr() net.Addr
	ReadMsgUDPAddrPort(p, control []byte) (n, controlLen, flags int, from netip.AddrPort, err error)
	WriteMsgUDPAddrPort(p, control []byte, to netip.AddrPort) (n, controlLen int, err error)
	ReadFromUDPAddrPort([]byte) (int, netip.AddrPort, error)
	WriteToUDPAddrPort([]byte, netip.AddrPort) (int, error)
}

// kernelUDPSockets are the kernel sockets of a PacketConn. The loop's lock guards them until that is closed.
type kernelUDPSockets struct {
	included []KernelUDP
	// clients send to loopback, from a port of the kernel's choice, where no included socket can. There is at most one for each family.
	clients   []KernelUDP
	alsoClose []io.Closer
	// reader is nil unless the PacketConn has shares.
	reader KernelReader
}

// A KernelReader prepares a kernel socket to report envelopes, and returns the function that receives from it.
type KernelReader func(KernelUDP) func(p []byte) (int, netip.AddrPort, tcpip.Envelope, error)

func readWithoutEnvelopes(kernel KernelUDP) func([]byte) (int, netip.AddrPort, tcpip.Envelope, error) {
	return func(p []byte) (int, netip.AddrPort, tcpip.Envelope, error) {
		n, from, err := kernel.ReadFromUDPAddrPort(p)
		return n, from, tcpip.Envelope{}, err
	}
}

var errNoLoopbackSocket = errors.New("no kernel socket has been opened for loopback")

// toLoopback returns the socket that sends to a loopback address.
func (k *kernelUDPSockets) toLoopback(to netip.Addr) (KernelUDP, error) {
	for _, sockets := range [...][]KernelUDP{k.included, k.clients} {
		if i := slices.IndexFunc(sockets, func(s KernelUDP) bool { return EndpointOf(s.LocalAddr()).Addr().Is4() == to.Is4() }); i >= 0 {
			return sockets[i], nil
		}
	}
	return nil, errNoLoopbackSocket
}

func (k *kernelUDPSockets) close() {
	for _, other := range k.alsoClose {
		_ = other.Close()
	}
	for _, socket := range slices.Concat(k.included, k.clients) {
		_ = socket.Close()
	}
}

// Include makes the socket also receive from kernel, and send through it what the stack cannot send. Close closes kernel.
func (c *PacketConn) Include(kernel KernelUDP) {
	if c.set(func() { c.kernel.included = append(c.kernel.included, kernel) }) != nil {
		_ = kernel.Close()
		return
	}
	c.receiveFrom(kernel)
}

// AlsoClose is that of a [Listener].
func (c *PacketConn) AlsoClose(other io.Closer) {
	if c.set(func() { c.kernel.alsoClose = append(c.kernel.alsoClose, other) }) != nil {
		_ = other.Close()
	}
}

func (c *PacketConn) hasFamilyOf(addr netip.Addr) bool {
	bound := c.udp.LocalAddr().Addr()
	return !bound.IsValid() || bound.Is4() == addr.Is4()
}

// openLoopbackClient lets a socket that has no port on the kernel's loopback send there, and hear the answers.
func (c *PacketConn) openLoopbackClient(to netip.Addr) (KernelUDP, error) {
	local := "[::1]:0"
	if to.Is4() {
		local = "127.0.0.1:0"
	}
	bound, err := new(net.ListenConfig).ListenPacket(kernelsocket.Background(), "udp", local)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	opened := bound.(*net.UDPConn)
	var existing KernelUDP // which another goroutine may have opened meanwhile
	closed := c.set(func() {
		if existing, _ = c.kernel.toLoopback(to); existing == nil {
			c.kernel.clients = append(c.kernel.clients, opened)
		}
	})
	if closed != nil || existing != nil {
		_ = opened.Close()
		return existing, errors.Unwrap(closed)
	}
	c.receiveFrom(opened)
	return opened, nil
}

// receiveFrom starts a goroutine that queues the datagrams of kernel until that is closed.
func (c *PacketConn) receiveFrom(kernel KernelUDP) {
	reader := c.kernel.reader
	if reader == nil {
		reader = readWithoutEnvelopes
	}
	go c.queueAll(reader(kernel))
}

func (c *PacketConn) queueAll(read func([]byte) (int, netip.AddrPort, tcpip.Envelope, error)) {
	for payload := make([]byte, 1<<16); ; {
		n, from, envelope, err := read(payload)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		_ = c.set(func() {
			if errno, ok := errors.AsType[syscall.Errno](err); ok {
				(*packetReceiver)(c).Refused(errno)
			} else if err == nil {
				if c.udp != nil { // the stack never reports an IPv4-mapped address
					from = netip.AddrPortFrom(from.Addr().Unmap(), from.Port())
				}
				(*packetReceiver)(c).deliver(from, envelope, payload[:n])
			}
		})
	}
}
