//go:build linux && (amd64 || arm64)

package sockets

import (
	"context"
	"net"
	"net/netip"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/kernelsocket"
	"github.com/duet/duet/libos/internal/defaultstack"
	"github.com/duet/duet/libos/internal/engine"
)

// A request is what package net knows of a socket before it makes it. A missing address is the unspecified one.
type request struct {
	local, remote netip.AddrPort
	listening     bool
}

func (r request) isLoopback() bool {
	return r.local.Addr().IsLoopback() || !r.listening && (r.remote.Addr().IsLoopback() || r.remote.Addr().IsUnspecified())
}

func endpointOf(addr net.Addr) netip.AddrPort {
	if addr == nil {
		return netip.AddrPortFrom(netip.IPv6Unspecified(), 0)
	}
	return engine.EndpointOf(addr)
}

// Open decides whether a new socket of package net is Duet's or the kernel's, and calls open to make it. For
// one of Duet's it passes a descriptor in place of the protocol, and [Syscall] answers socket(2) with that descriptor.
func Open(ctx context.Context, sotype, proto int, laddr, raddr net.Addr, open func(proto int) error) error {
	if sotype != syscall.SOCK_STREAM && sotype != syscall.SOCK_DGRAM || kernelsocket.Wanted(ctx) {
		return open(proto)
	}
	r := request{local: endpointOf(laddr), remote: endpointOf(raddr), listening: raddr == nil}
	stack, err := stackFor(r, proto)
	if stack != nil {
		err = openOn(ctx, stack, sotype, r, open)
	}
	if stack == nil && err == nil || stack != nil && !r.listening && stack.KernelRetries(err) {
		count(&counters.Kernel)
		return open(proto)
	}
	return unlessExiting(err)
}

// stackFor returns nil for a socket that is the kernel's. It opens the link only if it cannot tell that without.
func stackFor(r request, proto int) (defaultstack.Stack, error) {
	env := currentEnvironment()
	switch {
	case testStack != nil && testStack.serves(r):
		return testStack, nil
	case testStack != nil || r.isLoopback():
		return nil, nil
	case env.KernelSockets:
		if r.listening {
			env.noteLocalLink()
		}
		return nil, nil
	case r.listening && env.except.hasPort(r.local.Port()), !r.listening && env.except.hasDestination(r.remote.Addr()):
		return nil, nil
	case env.isOnOtherLink(r.local.Addr()) || env.isOnOtherLink(r.remote.Addr()):
		return nil, nil
	case proto == unix.IPPROTO_MPTCP: // package net then asks for plain TCP, so a link that fails is not tried twice
		return nil, os.NewSyscallError("socket", syscall.EPROTONOSUPPORT)
	}
	stack, err := env.open()
	if err != nil || stack.KernelBinds(r.local.Addr()) || !r.listening && stack.KernelReaches(r.remote.Addr()) {
		return nil, err
	}
	return stack, nil
}

func openOn(ctx context.Context, stack defaultstack.Stack, sotype int, r request, open func(proto int) error) error {
	s := &socket{stream: sotype == syscall.SOCK_STREAM, options: defaultOptions, binding: &binding{stack: stack, listening: r.listening, anyPort: r.local.Port() == 0, ctx: ctx}}
	fd, errno := descriptors.Add(s)
	if errno != 0 {
		return os.NewSyscallError("socket", errno)
	}
	err := open(fd)
	s.ctx = nil
	if err == nil {
		return nil
	}
	descriptors.Remove(fd, s)                                              // package net has closed it, unless it failed before socket(2)
	if _, fromCall := err.(*os.SyscallError); fromCall && s.cause != nil { //nolint:errorlint // an error of Control's is left as it is
		return s.cause
	}
	return err
}
