package netdev

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// A Probe follows one interface by its index, so through a change of name.
type Probe struct {
	index    uint32
	borrowed bool // The socket came from elsewhere, perhaps from another namespace.
	mu       sync.RWMutex
	socket   int // of any family, in the interface's namespace; -1 once closed
}

// NewProbe follows an interface of the calling thread's network namespace.
func NewProbe(index int) (*Probe, error) {
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	return &Probe{index: uint32(index), socket: socket}, nil
}

// ProbeThrough follows an interface of socket's namespace. The caller keeps socket.
func ProbeThrough(socket, index int) (*Probe, error) {
	own, err := unix.FcntlInt(uintptr(socket), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("duplicate a descriptor", err)
	}
	return &Probe{index: uint32(index), borrowed: true, socket: own}, nil
}

// Up reports IFF_RUNNING (netdevice(7)), which the kernel may update up to a
// second after the carrier changes. Asking ethtool would be exact, but would
// wait for the lock that every reconfiguration on the host takes.
func (p *Probe) Up() bool {
	p.mu.RLock()
	defer p.mu.RUnlock()
	var request unix.Ifreq
	request.SetUint32(p.index)
	return unix.IoctlIfreq(p.socket, unix.SIOCGIFNAME, &request) == nil &&
		unix.IoctlIfreq(p.socket, unix.SIOCGIFFLAGS, &request) == nil &&
		request.Uint16()&unix.IFF_RUNNING != 0
}

// Close makes Up false for good. It does nothing on nil, or a second time.
func (p *Probe) Close() {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	_ = unix.Close(p.socket)
	p.socket = -1
}
