package hostnet

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/nic/driver"
)

// ShareConfig describes a [Share].
type ShareConfig struct {
	// Interface is the name of the kernel's interface.
	Interface string
	// LeaveLoopback lets other processes have the share's ports on the loopback device. It also reserves
	// a single port only on the interface's addresses, where otherwise it is reserved on every address.
	LeaveLoopback bool
	// Logger is nil for slog.Default().
	Logger *slog.Logger
}

// A Share is Duet's use of the addresses that the kernel has on one interface. It reserves
// each port in the kernel before the link diverts it, so that no port of the kernel's
// is ever diverted. It implements driver.PortFilterer.
type Share struct {
	// Ports has the ports that are reserved on every address.
	Ports Ports

	config   ShareConfig
	follower atomic.Pointer[Follower]
	closed   sync.Once

	mu    sync.Mutex
	link  driver.PortFilterer // nil while none is open
	addrs []netip.Addr
	// taken has every range that is diverted, with its sockets if it is reserved address by address.
	taken       map[driver.PortRange]map[netip.Addr]io.Closer
	descriptors int // how many the reservations take
}

// NewShare returns a share that has no ports.
func NewShare(config ShareConfig) *Share {
	s := &Share{config: config, taken: map[driver.PortRange]map[netip.Addr]io.Closer{}}
	if config.LeaveLoopback {
		s.Ports.device = s.Interface
	}
	return s
}

// Interface returns the name that the kernel's interface has now.
func (s *Share) Interface() string {
	if follower := s.follower.Load(); follower != nil {
		return follower.Name()
	}
	return s.config.Interface
}

// Follow tells observer the interface's state, before it returns and after each change. Call it once, before any port is taken.
func (s *Share) Follow(observer Observer) error {
	follower, err := Follow(s.config.Interface, shareObserver{observer, s}, s.config.Logger)
	s.follower.Store(follower)
	return err
}

// Close stops following the interface, and gives back every port. It leaves the link alone.
func (s *Share) Close() {
	s.closed.Do(func() {
		if follower := s.follower.Load(); follower != nil {
			follower.Close()
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		for r := range s.taken {
			s.release(r)
		}
		s.Ports.Close()
	})
}

// Solicit is [Follower.Solicit]. It does nothing before Follow.
func (s *Share) Solicit(addr netip.Addr) {
	if follower := s.follower.Load(); follower != nil {
		follower.Solicit(addr)
	}
}

// Reaches is [Follower.Reaches], for an address that may have a zone.
func (s *Share) Reaches(addr netip.Addr) bool {
	return (addr.Zone() == "" || addr.Zone() == s.config.Interface || addr.Zone() == s.Interface()) && s.follower.Load().Reaches(addr.WithZone(""))
}

// SetLink diverts the ports on a link that has just been opened. With nil it says that the link has been closed.
func (s *Share) SetLink(link driver.PortFilterer) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.link = nil
	if link == nil {
		return nil
	}
	for r := range s.taken {
		if err := link.TakePorts(r); err != nil {
			return err
		}
	}
	s.link = link
	return nil
}

// TakePorts reserves and diverts all of r or none. The error is EADDRINUSE if the kernel has given one of them out.
func (s *Share) TakePorts(r driver.PortRange) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.take(r)
}

// ReturnPorts gives back a range that TakePorts has taken, and ignores any other.
func (s *Share) ReturnPorts(r driver.PortRange) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, taken := s.taken[r]; !taken {
		return nil
	}
	if s.link != nil {
		err = s.link.ReturnPorts(r)
	}
	s.release(r)
	return err
}

// Bind takes one "tcp" or "udp" port, unless the share has it already.
func (s *Share) Bind(network string, port uint16) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	one := onePort(network, port)
	for r := range s.taken {
		if r.UDP == one.UDP && int(port-r.First) < r.Count {
			return nil
		}
	}
	return s.take(one)
}

// Unlisten does nothing, since a port is diverted for its connections as much as for its listener.
func (*Share) Unlisten(uint16) {}

// Release undoes Bind.
func (s *Share) Release(network string, port uint16) {
	_ = s.ReturnPorts(onePort(network, port)) // a link that has failed diverts nothing
}

// Lease takes a free block of ephemeral ports, for both TCP and UDP.
func (s *Share) Lease() (first uint16, count int, err error) {
	first, err = s.Ports.ReserveBlock()
	if err != nil {
		return 0, 0, err
	}
	block := blockAt(first)
	if err := errors.Join(s.TakePorts(block[0]), s.TakePorts(block[1])); err != nil {
		s.Return(first)
		return 0, 0, err
	}
	return first, BlockSize, nil
}

// Return undoes Lease.
func (s *Share) Return(first uint16) {
	for _, r := range blockAt(first) {
		_ = s.ReturnPorts(r) // as in Release
	}
}

func onePort(network string, port uint16) driver.PortRange {
	return driver.PortRange{UDP: network == "udp", First: port, Count: 1}
}

func blockAt(first uint16) [2]driver.PortRange {
	return [2]driver.PortRange{{First: first, Count: BlockSize}, {UDP: true, First: first, Count: BlockSize}}
}

func (s *Share) isPerAddress(r driver.PortRange) bool { return s.config.LeaveLoopback && r.Count == 1 }

func (s *Share) take(r driver.PortRange) (err error) {
	if _, taken := s.taken[r]; taken {
		return nil
	}
	s.taken[r] = map[netip.Addr]io.Closer{}
	if !s.isPerAddress(r) {
		s.descriptors += r.Count
	}
	var files syscall.Rlimit
	switch {
	case syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) == nil && uint64(s.descriptors+len(s.addrs)) > uint64(files.Cur)/2: //nolint:unconvert // it is signed on FreeBSD
		err = fmt.Errorf("%w: the host's ports would take half of this process's descriptors; raise its `ulimit -n`", syscall.EMFILE)
	case s.isPerAddress(r):
		for _, refusal := range s.holdOnEach(r, s.addrs) {
			err = refusal
		}
	default:
		err = s.Ports.Reserve(r)
	}
	if err == nil && s.link != nil {
		err = s.link.TakePorts(r)
	}
	if err != nil {
		s.release(r)
	}
	return err
}

func (s *Share) release(r driver.PortRange) {
	if s.isPerAddress(r) {
		s.holdOnEach(r, nil)
	} else {
		s.Ports.Release(r)
		s.descriptors -= r.Count
	}
	delete(s.taken, r)
}

// holdOnEach reserves a single port on just these addresses, and returns those where it cannot.
func (s *Share) holdOnEach(r driver.PortRange, addrs []netip.Addr) map[netip.Addr]error {
	held, refusals := s.taken[r], map[netip.Addr]error{}
	for addr, socket := range held {
		if !slices.Contains(addrs, addr) {
			_ = socket.Close()
			delete(held, addr)
			s.descriptors--
		}
	}
	for _, addr := range addrs {
		if held[addr] != nil {
			continue
		}
		socket, err := s.follower.Load().Hold(r.UDP, netip.AddrPortFrom(addr, r.First))
		if err != nil {
			refusals[addr] = err
			continue
		}
		held[addr] = socket
		s.descriptors++
	}
	return refusals
}

// A shareObserver reserves the share's ports on a new address before the observer hears of that address.
type shareObserver struct {
	Observer
	share *Share
}

func (o shareObserver) SetNetwork(n netconf.Network) { o.Observer.SetNetwork(o.share.reserveOn(n)) }

// reserveOn returns n without the addresses on which the kernel has given out one of the share's ports.
func (s *Share) reserveOn(n netconf.Network) netconf.Network {
	s.mu.Lock()
	defer s.mu.Unlock()
	n.Addrs = slices.Clone(n.Addrs)
	for r := range s.taken {
		if !s.isPerAddress(r) {
			continue
		}
		for addr, err := range s.holdOnEach(r, n.IPs()) {
			cmp.Or(s.config.Logger, slog.Default()).Error("duet: leaving an address to the kernel, since a program's port is in use there", "addr", addr, "port", r.First, "error", err)
			n.Addrs = slices.DeleteFunc(n.Addrs, func(p netip.Prefix) bool { return p.Addr() == addr })
		}
	}
	s.addrs = n.IPs()
	return n
}
