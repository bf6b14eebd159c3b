package hostnet

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/kernelsocket"
	"github.com/duet/duet/nic/driver"
)

// BlockSize is the number of ports in a block. Each costs two descriptors.
const BlockSize = 64

// maxHeld leaves the kernel more than half of its ephemeral ports.
const maxHeld = 256 * 2 * BlockSize

// Blocks come from above Linux's ephemeral ports, and then from among them.
var blockRanges = [...]struct{ first, end int }{{61056, 1 << 16}, {32768, 61056}}

type port struct {
	udp    bool
	number uint16
}

// Ports reserves ports on all of the host's addresses, each with a socket that is bound
// but never used. The kernel frees them when the process ends. The zero value holds none.
type Ports struct {
	// device, unless nil, names the interface that the sockets are bound to. They then conflict with
	// the kernel's ordinary sockets, but not with those that are bound to the loopback device.
	device func() string

	mu     sync.Mutex
	held   map[port]int // descriptors
	closed bool
}

// Reserve takes all of r or none. A port that it holds already is no error; one that the kernel has given out is EADDRINUSE.
func (p *Ports) Reserve(r driver.PortRange) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	// Like any server's, a TCP port may be one that still has connections in TIME-WAIT.
	return p.reserve(portsOf(r), !r.UDP)
}

// ReserveBlock takes [BlockSize] ports for both TCP and UDP.
func (p *Ports) ReserveBlock() (first uint16, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var files unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &files) == nil && uint64(len(p.held)+2*BlockSize) > files.Cur/4 {
		return 0, fmt.Errorf("%w: more ports would take over a quarter of this process's descriptors; raise `ulimit -n`", syscall.EADDRNOTAVAIL)
	}
	if len(p.held) >= maxHeld {
		return 0, fmt.Errorf("%w: the rest of the host's ports are left to the kernel; reuse connections", syscall.EADDRNOTAVAIL)
	}
	for _, within := range blockRanges {
		for _, i := range rand.Perm((within.end - within.first) / BlockSize) {
			first = uint16(within.first + i*BlockSize)
			block := append(portsOf(driver.PortRange{First: first, Count: BlockSize}), portsOf(driver.PortRange{UDP: true, First: first, Count: BlockSize})...)
			if p.holdsAny(block) {
				continue
			}
			if err := p.reserve(block, false); !errors.Is(err, syscall.EADDRINUSE) {
				return first, err
			}
		}
	}
	return 0, syscall.EADDRNOTAVAIL
}

// Release gives back those of r that are held.
func (p *Ports) Release(r driver.PortRange) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.release(portsOf(r))
}

// Close gives back every port, for good.
func (p *Ports) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, fd := range p.held {
		_ = unix.Close(fd)
	}
	p.held, p.closed = nil, true
}

func portsOf(r driver.PortRange) (ports []port) {
	for i := range r.Count {
		ports = append(ports, port{r.UDP, r.First + uint16(i)})
	}
	return ports
}

func (p *Ports) holdsAny(ports []port) bool {
	for _, at := range ports {
		if _, held := p.held[at]; held {
			return true
		}
	}
	return false
}

func (p *Ports) reserve(ports []port, reuse bool) error {
	if p.closed {
		return net.ErrClosed
	}
	if p.held == nil {
		p.held = map[port]int{}
	}
	var taken []port
	for _, at := range ports {
		if _, held := p.held[at]; held {
			continue
		}
		fd, err := p.hold(at, reuse)
		if err != nil {
			p.release(taken)
			return err
		}
		p.held[at], taken = fd, append(taken, at)
	}
	return nil
}

func (p *Ports) release(ports []port) {
	for _, at := range ports {
		if fd, held := p.held[at]; held {
			_ = unix.Close(fd)
			delete(p.held, at)
		}
	}
}

func (p *Ports) hold(at port, reuse bool) (fd int, err error) {
	kind := unix.SOCK_STREAM
	if at.udp {
		kind = unix.SOCK_DGRAM
	}
	var addr unix.Sockaddr = &unix.SockaddrInet6{Port: int(at.number)}
	if fd, err = socket(unix.AF_INET6, kind); err == nil {
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 0) // never fails before bind
	} else if errors.Is(err, unix.EAFNOSUPPORT) {
		addr = &unix.SockaddrInet4{Port: int(at.number)}
		fd, err = socket(unix.AF_INET, kind)
	}
	if err != nil {
		return -1, err
	}
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 0) // nobody reads it
	setReuse(fd, reuse)
	if p.device != nil {
		err = bindToDevice(fd, p.device())
	}
	if err == nil {
		err = unix.Bind(fd, addr)
	}
	if err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	setReuse(fd, false)
	return fd, nil
}

func socket(family, kind int) (int, error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := unix.Socket(family, kind, 0)
	if err == nil {
		unix.CloseOnExec(fd)
	}
	return fd, err
}

// setReuse sets SO_REUSEADDR, which Linux wants on both sockets at the time that the second binds or listens.
func setReuse(fd int, on bool) {
	value := 0
	if on {
		value = 1
	}
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, value) // never fails on a socket
}

// Listen opens a kernel listener on a port that is held, for clients that do not come through the interface.
func (p *Ports) Listen(network string, local netip.AddrPort) (net.Listener, error) {
	defer p.allowReuse(port{false, local.Port()})()
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	return config.Listen(kernelsocket.Background(), network, addressOf(local))
}

// ListenUDP is Listen for UDP. Of two sockets on a port, Linux delivers to the later.
func (p *Ports) ListenUDP(network string, local netip.AddrPort) (*net.UDPConn, error) {
	defer p.allowReuse(port{true, local.Port()})()
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) { setReuse(int(fd), true) })
	}}
	c, err := config.ListenPacket(kernelsocket.Background(), network, addressOf(local))
	if err != nil {
		return nil, err
	}
	return c.(*net.UDPConn), nil
}

// allowReuse lets another socket onto a held port, until done is called.
func (p *Ports) allowReuse(at port) (done func()) {
	p.mu.Lock()
	fd, held := p.held[at]
	if !held {
		return p.mu.Unlock
	}
	setReuse(fd, true)
	return func() {
		setReuse(fd, false)
		p.mu.Unlock()
	}
}

func addressOf(local netip.AddrPort) string {
	if !local.Addr().IsValid() {
		return ":" + strconv.Itoa(int(local.Port()))
	}
	return local.String()
}
