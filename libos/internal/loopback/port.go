package loopback

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/duet/duet/internal/system/kernelsocket"
)

var (
	localhost4 = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	// hostname4 is the address that Debian's /etc/hosts gives to the host's own name.
	hostname4 = netip.AddrFrom4([4]byte{127, 0, 1, 1})
)

// ErrUnknownHolder is part of the error for a port whose holder the kernel does
// not list, such as a socket that is bound but does not listen yet.
var ErrUnknownHolder = errors.New("a socket whose owner cannot be found")

// An Incomplete error says that local clients cannot reach the socket on some
// loopback addresses, and that no untrusted program answers there in its place.
type Incomplete struct {
	Cause string
	// Conflict is true if another socket is the cause, so that another port may do better.
	Conflict bool
	// Held is true if that socket is on loopback, so that Bind may do better once it has gone.
	Held bool
}

func (e *Incomplete) Error() string { return e.Cause }

// A Port is one TCP or UDP port on the kernel's loopback addresses.
type Port struct {
	// Ephemeral spares the descriptors of the markers (see [Mark]), since no other stack asks for such a port by its number.
	Ephemeral bool

	protocol  string // "tcp" or "udp"
	number    uint16
	shareable bool
	// open binds one socket, and hands it to the stack's socket.
	open func(config *net.ListenConfig, network, address string) error

	mu           sync.Mutex
	need4, need6 bool // the families that have no socket yet
	markers      []io.Closer
	closed       bool
}

func newPort(network string, number uint16) *Port {
	return &Port{protocol: network[:3], number: number, need4: !strings.HasSuffix(network, "6"), need6: !strings.HasSuffix(network, "4")}
}

// TCP returns a port of the network "tcp", "tcp4" or "tcp6" that gives its listeners to include, which must close them.
func TCP(network string, number uint16, include func(net.Listener)) *Port {
	p := newPort(network, number)
	p.open = func(config *net.ListenConfig, network, address string) error {
		config.SetMultipathTCP(false)
		ln, err := config.Listen(kernelsocket.Background(), network, address)
		if err == nil {
			include(ln)
		}
		return err
	}
	return p
}

// UDP is [TCP] for UDP. Other programs may also bind a shareable port, as they may that of a multicast listener.
func UDP(network string, number uint16, shareable bool, include func(*UDPConn)) *Port {
	p, sources := newPort(network, number), new(replySources)
	p.shareable = shareable
	p.open = func(config *net.ListenConfig, network, address string) error {
		c, err := config.ListenPacket(kernelsocket.Background(), network, address)
		if err == nil {
			include(&UDPConn{UDPConn: c.(*net.UDPConn), sources: sources})
		}
		return err
	}
	return p
}

// Bind opens the sockets that the port still lacks, so a caller may repeat it.
//
// If another program has the port on a loopback address, the result depends on
// its owner. For the caller's own user, root and other Duet stacks, the error is
// an [*Incomplete]. For anyone else it matches EADDRINUSE, since local clients would reach that user.
func (p *Port) Bind() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return net.ErrClosed
	}
	var err error
	if p.need4 {
		err = p.bindIPv4()
	}
	// A program that has 127.0.0.1 keeps ::1 too, or the clients of "localhost" would be split between the two.
	if _, incomplete := errors.AsType[*Incomplete](err); err != nil && !incomplete || p.need4 || !p.need6 {
		return err
	}
	if err := p.bind(netip.IPv6Loopback()); err != nil {
		return p.explain(netip.IPv6Loopback(), err)
	}
	p.need6 = false
	return err
}

// bindIPv4 covers 127.0.0.0/8 with one wildcard socket on the loopback device. That
// conflicts with a socket on any address of the host, so it may have to settle for less.
func (p *Port) bindIPv4() error {
	err := p.bind(netip.IPv4Unspecified())
	if errors.Is(err, syscall.EADDRINUSE) {
		holders, distrust := p.checkHolders()
		if distrust != nil {
			return distrust
		}
		if i := slices.IndexFunc(holders, func(h holder) bool { return h.addr.Is4() && h.covers(localhost4) }); i >= 0 {
			return p.heldBy(holders[i])
		}
		err = p.bind(netip.IPv4Unspecified()) // the holder may have left before it could be listed
	}
	if err == nil {
		p.need4 = false
		return nil
	}
	cause, conflict := errNoDeviceBinding.Error(), errors.Is(err, syscall.EADDRINUSE)
	if conflict {
		cause = "another socket has the port on one of the host's addresses"
	} else if !errors.Is(err, errNoDeviceBinding) {
		return p.explain(localhost4, err)
	}
	if err := p.bind(localhost4); err != nil {
		return p.explain(localhost4, err)
	}
	err = p.explain(hostname4, p.bind(hostname4))
	p.need4 = false
	if err != nil {
		return err
	}
	return &Incomplete{Conflict: conflict, Cause: fmt.Sprintf("%s, so of 127.0.0.0/8 only %s and %s are served", cause, localhost4, hostname4)}
}

// bind opens one socket. The marker comes first, so that no other stack finds the socket without it.
func (p *Port) bind(addr netip.Addr) error {
	network := networkOf(p.protocol, addr)
	marker := noMarker
	if !p.Ephemeral {
		marker = Mark(network, p.number)
	}
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		if closed := raw.Control(func(fd uintptr) { err = p.prepare(int(fd), addr) }); closed != nil {
			return closed
		}
		return err
	}}
	err := p.open(&config, network, netip.AddrPortFrom(addr, p.number).String())
	if err == nil {
		p.markers = append(p.markers, marker)
		return nil
	}
	_ = marker.Close()
	if errors.Is(err, syscall.EADDRNOTAVAIL) || errors.Is(err, syscall.EAFNOSUPPORT) {
		return nil // the host lacks this address, so no client can ask for it
	}
	return errors.Unwrap(err)
}

var errNoDeviceBinding = errors.New("the kernel does not let this program bind a socket to the loopback device, as Linux does from 5.7")

func (p *Port) prepare(fd int, addr netip.Addr) error {
	// Without the device, a wildcard socket would be open on every interface of the host.
	if bindToLoopback(fd) != nil && addr.IsUnspecified() {
		return errNoDeviceBinding
	}
	if p.protocol == "udp" && addr.Is4() {
		reportDestinations(fd)
	}
	if p.shareable {
		return syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1)
	}
	return nil
}

// explain turns the result of binding addr into that of Bind.
func (p *Port) explain(addr netip.Addr, err error) error {
	inUse, denied := errors.Is(err, syscall.EADDRINUSE), errors.Is(err, syscall.EACCES) || errors.Is(err, syscall.EPERM)
	if !inUse && !denied {
		return err
	}
	holders, distrust := p.checkHolders()
	switch i := slices.IndexFunc(holders, func(h holder) bool { return h.covers(addr) }); {
	case distrust != nil:
		return distrust
	case denied:
		return &Incomplete{Cause: fmt.Sprintf("the kernel refuses %s (%v); a port under 1024 needs CAP_NET_BIND_SERVICE", netip.AddrPortFrom(addr, p.number), err)}
	case i >= 0:
		return p.heldBy(holders[i])
	}
	return fmt.Errorf("%w: %w has %s; %s", err, ErrUnknownHolder, netip.AddrPortFrom(addr, p.number), cure)
}

const cure = "use another port, or listen on the stack's own address"

func (p *Port) heldBy(h holder) error {
	return &Incomplete{Conflict: true, Held: true, Cause: fmt.Sprintf("another socket, of user %d, has %s, and local clients reach that one", h.uid, netip.AddrPortFrom(h.addr, p.number))}
}

// checkHolders lists the sockets that have the port on a loopback address which it still needs, and fails if one is not trusted.
func (p *Port) checkHolders() ([]holder, error) {
	holders := slices.DeleteFunc(listHolders(p.protocol, p.number), func(h holder) bool {
		needed4, needed6 := p.need4 && (h.addr.Is4() || h.covers(localhost4)), p.need6 && h.addr.Is6()
		return !needed4 && !needed6
	})
	for _, h := range holders {
		if !h.trusted(p.protocol, p.number) {
			return nil, fmt.Errorf("bind: %w: user %d has %s, and would get this program's local clients; %s",
				syscall.EADDRINUSE, h.uid, netip.AddrPortFrom(h.addr, p.number), cure)
		}
	}
	return holders, nil
}

// Close ends further calls of Bind, and withdraws the port's markers. It leaves the sockets to their owner.
func (p *Port) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, marker := range p.markers {
		_ = marker.Close()
	}
	p.markers, p.closed = nil, true
	return nil
}

func networkOf(protocol string, addr netip.Addr) string {
	if addr.Is4() {
		return protocol + "4"
	}
	return protocol + "6"
}
