//go:build linux && (amd64 || arm64)

package sockets

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/libos/internal/engine"
	"github.com/duet/duet/libos/internal/loopback"
	"github.com/duet/duet/tcpip"
)

// network returns the name by which libos knows the socket's protocol and families.
func (s *socket) network(local netip.Addr) string {
	name := "udp"
	if s.stream {
		name = "tcp"
	}
	switch {
	case local.Is4():
		return name + "4"
	case local.Is6():
		return name + "6"
	}
	return name
}

// bind opens a socket that package net is going to listen on, and only notes the address of one that will dial.
func (s *socket) bind(local netip.AddrPort) syscall.Errno {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.binding == nil || s.bound || s.ctx == nil {
		return syscall.EINVAL
	}
	addr, o := local.Addr(), &s.options
	if addr == netip.IPv6Unspecified() && o[optV6Only] == 0 {
		local = netip.AddrPortFrom(netip.Addr{}, local.Port())
	}
	e := s.stack.Engine()
	var err error
	switch {
	case s.listening:
		local, err = ports.open(s, local)
	case !addr.IsUnspecified() && !s.stackOwns(addr):
		err = syscall.EADDRNOTAVAIL
	case s.stream && local.Port() != 0 && o[optReusePort] == 0 && e.Listens(local.Port()):
		err = syscall.EADDRINUSE
	}
	if errors.Is(err, syscall.EADDRNOTAVAIL) && !addr.IsUnspecified() {
		err = fmt.Errorf("%w; Duet's addresses are %v, so use one of those, leave the host out, or keep the socket on the kernel with DUET_EXCEPT", syscall.EADDRNOTAVAIL, e.Addrs())
	}
	if err == nil {
		s.local, s.bound = local, true
	}
	return s.failOpen("bind", err)
}

func (s *socket) stackOwns(addr netip.Addr) bool {
	return s.stack != nil && slices.ContainsFunc(s.stack.Engine().Addrs(), func(p netip.Prefix) bool { return p.Addr() == addr })
}

func (s *socket) listen() syscall.Errno {
	switch {
	case !s.stream:
		return syscall.EOPNOTSUPP
	case s.listener == nil:
		return syscall.EINVAL
	}
	return 0 // bind has done it
}

func (s *socket) connect(remote netip.AddrPort) syscall.Errno {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.conn != nil || s.listener != nil:
		return syscall.EISCONN
	case s.udp != nil || s.listening || s.ctx == nil:
		return errNeedsKernel
	}
	local, remote := s.local, s.destination(remote)
	if local.Addr().IsUnspecified() {
		local = netip.AddrPortFrom(netip.Addr{}, local.Port())
	}
	if s.options[optV6Only] != 0 && remote.Addr().Is4() {
		return syscall.ENETUNREACH
	}
	if s.stream {
		return cmp.Or(s.failOpen("connect", s.dial(local, remote)), syscall.EINPROGRESS)
	}
	c, err := s.stack.Engine().BindUDP(s.network(remote.Addr()), local, remote)
	if err != nil {
		return s.failOpen("connect", err)
	}
	s.local, s.remote, s.bound = engine.EndpointOf(c.LocalAddr()), remote, true
	s.setUDP(c.Share(readEnvelopes))
	return 0
}

// destination replaces the unspecified address by loopback, as Linux does.
func (s *socket) destination(to netip.AddrPort) netip.AddrPort {
	switch to.Addr() {
	case netip.IPv4Unspecified():
		return netip.AddrPortFrom(toStack(localhost4), to.Port())
	case netip.IPv6Unspecified():
		return netip.AddrPortFrom(toStack(netip.IPv6Loopback()), to.Port())
	}
	return to
}

func (s *socket) setUDP(share *engine.PortShare) {
	s.udp = share
	startWithLargerStacks()
	s.applyOptions(&defaultOptions)
	count(&counters.UDP)
}

func (s *socket) dial(local, remote netip.AddrPort) (err error) {
	e := s.stack.Engine()
	if local.Port() != 0 {
		release, err := e.HoldPort(local.Port())
		if err != nil {
			return err
		}
		defer func() {
			if s.conn == nil {
				release()
			}
		}()
		s.releasePort = release
	}
	s.conn, err = e.StartDial(s.ctx, "tcp", local, remote, func(tcp *tcpip.Conn) { s.options.applyToTCP(tcp, &engineOptions) })
	if err == nil {
		s.viaNetd = s.stack.Netd().NewConn(s.conn, "tcp")
		s.applyLinger(&engineOptions)
		s.connecting.Store(true)
		count(&counters.Dials)
	}
	return err
}

// accept returns a descriptor of Duet's, or the kernel's for a client on the host.
func (s *socket) accept(flags int) (fd int, peer netip.AddrPort, errno syscall.Errno) {
	switch {
	case !s.stream:
		return -1, peer, syscall.EOPNOTSUPP
	case s.listener == nil || flags&^(syscall.SOCK_NONBLOCK|syscall.SOCK_CLOEXEC) != 0:
		return -1, peer, syscall.EINVAL
	case flags&syscall.SOCK_NONBLOCK == 0:
		return -1, peer, errNeedsKernel
	}
	switch c := loopback.Unwrap(s.listener.AcceptNow()).(type) {
	case *engine.Conn:
		accepted := &socket{conn: c, viaNetd: s.stack.Netd().NewConn(c, "tcp"), ipv6: s.ipv6, stream: true, options: s.currentOptions()}
		accepted.applyOptions(&engineOptions)
		if fd, errno = descriptors.Add(accepted); errno != 0 {
			accepted.close()
		}
		_, peer = c.Ends()
		count(&counters.Accepts)
	case *net.TCPConn:
		fd, errno = detach(c)
		peer = engine.EndpointOf(c.RemoteAddr())
	default:
		errno = syscall.EAGAIN
	}
	return fd, peer, errno
}

// detach takes a kernel connection out of package net, which is about to wrap it again with the program's own settings.
func detach(c *net.TCPConn) (fd int, errno syscall.Errno) {
	defer c.Close()
	_ = c.SetKeepAlive(false) // an error shows on the first read
	raw, err := c.SyscallConn()
	if err == nil {
		_ = raw.Control(func(old uintptr) { fd, err = unix.FcntlInt(old, unix.F_DUPFD_CLOEXEC, 0) }) // nobody else can close it
	}
	return fd, errnoOf(err)
}
