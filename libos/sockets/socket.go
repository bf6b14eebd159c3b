//go:build linux && (amd64 || arm64)

package sockets

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/duet/duet/libos/internal/defaultstack"
	"github.com/duet/duet/libos/internal/engine"
	"github.com/duet/duet/libos/internal/netdconn"
	"github.com/duet/duet/tcpip"
)

// A socket is what a descriptor stands for. Package net binds or connects it before
// the program can share it between goroutines, so only its options need a lock.
type socket struct {
	// One of these is set by bind or connect.
	conn     *engine.Conn
	listener *engine.ListenerShare
	udp      *engine.PortShare

	// viaNetd stands in front of conn if the peer is another of netd's programs.
	viaNetd *netdconn.Conn

	*binding // nil for a connection that was accepted

	mu      sync.Mutex // is taken before any lock of the engine's
	options options

	ipv6, stream bool // its family is AF_INET6, and its type SOCK_STREAM
	closed       atomic.Bool
}

// A binding is the state of a socket that package net has opened itself.
type binding struct {
	stack     defaultstack.Stack
	listening bool // it was opened by Listen or ListenPacket
	anyPort   bool // it has not asked for a particular port
	// These are as the stack knows them. The local address is invalid for the wildcard of both families.
	local, remote netip.AddrPort
	bound         bool
	// These are set only while package net is opening the socket. The cause says more than the error number of the call that failed.
	ctx   context.Context
	cause error

	connecting  atomic.Bool      // package net has yet to see the end of the handshake
	releasePort func()           // for a dial from a chosen port
	excepted    engine.KernelUDP // sends to the destinations in DUET_EXCEPT; under the socket's lock
}

// errNeedsKernel is the error of a call that only a kernel socket can serve. The hooks give it a text that names DUET_EXCEPT.
const errNeedsKernel = 4096 + syscall.EOPNOTSUPP

// errnoOf turns an error of the engine's into a system call's.
func errnoOf(err error) syscall.Errno {
	switch err { //nolint:errorlint // these are never wrapped, and this is the common case
	case nil, io.EOF:
		return 0
	case tcpip.ErrWouldBlock, net.ErrClosed: // the caller's next wait says that the socket is closed
		return syscall.EAGAIN
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	return syscall.ENETDOWN
}

// failOpen keeps the cause of a failure to bind or connect, for [Open] to return.
func (s *socket) failOpen(call string, err error) syscall.Errno {
	if errno, bare := err.(syscall.Errno); bare || err == nil { //nolint:errorlint // a wrapped one says more
		return errno
	}
	if _, named := errors.AsType[*os.SyscallError](err); !named {
		err = fmt.Errorf("%s: %w", call, err)
	}
	s.cause = err
	if errno := errnoOf(err); errno != syscall.EAGAIN {
		return errno
	}
	return syscall.ENETDOWN
}

// close closes the stack's socket, and so ends the calls that wait on it. The descriptor stays in use.
func (s *socket) close() {
	switch {
	case s.closed.Swap(true):
	case s.conn != nil:
		if s.viaNetd != nil {
			s.viaNetd.Shared.Close()
		}
		_ = s.conn.Close() // it fails only if the stack has been shut down
		if s.binding != nil && s.releasePort != nil {
			s.releasePort()
		}
	case s.listener != nil || s.udp != nil:
		ports.close(s)
	}
}

func (s *socket) shutdown(how int) (errno syscall.Errno) {
	switch {
	case how != syscall.SHUT_RD && how != syscall.SHUT_WR && how != syscall.SHUT_RDWR:
		return syscall.EINVAL
	case s.listener != nil || s.udp != nil && s.remote.IsValid():
		return errNeedsKernel
	case s.conn == nil:
		return syscall.ENOTCONN
	}
	if s.viaNetd != nil {
		s.viaNetd.Shared.Shutdown(how)
	}
	if how != syscall.SHUT_WR {
		_ = s.conn.CloseRead() // the next call reports a closed socket
	}
	open := s.conn.Use(func(tcp *tcpip.Conn) {
		if how != syscall.SHUT_RD {
			errno = errnoOf(tcp.CloseWrite())
		} else if tcp.State() == tcpip.Closed {
			errno = syscall.ENOTCONN
		}
	})
	if !open {
		return syscall.EBADF
	}
	return errno
}

func (s *socket) localName() netip.AddrPort {
	if s.conn == nil {
		return s.local
	}
	local, _ := s.conn.Ends()
	return local
}

func (s *socket) peerName() (peer netip.AddrPort, errno syscall.Errno) {
	if s.conn == nil {
		if !s.remote.IsValid() {
			errno = syscall.ENOTCONN
		}
		return s.remote, errno
	}
	s.conn.Use(func(tcp *tcpip.Conn) {
		if state := tcp.State(); state.Opening() || state == tcpip.Closed && !s.dialSucceeded(tcp) {
			errno = syscall.ENOTCONN
		} else if s.binding != nil {
			s.connecting.Store(false)
		}
	})
	_, peer = s.conn.Ends()
	return peer, errno
}

// dialSucceeded reports whether a dial should succeed although its connection has ended
// since the handshake. The program then reads what the peer sent before it reset the connection.
func (s *socket) dialSucceeded(tcp *tcpip.Conn) bool {
	return s.binding != nil && s.connecting.Load() && (tcp.Buffered() > 0 || errors.Is(tcp.Err(), syscall.ECONNRESET))
}

// takeError is SO_ERROR.
func (s *socket) takeError() (errno syscall.Errno) {
	switch {
	case s.udp != nil:
		return s.udp.TakeErr()
	case s.conn != nil:
		s.conn.Use(func(tcp *tcpip.Conn) {
			if !s.dialSucceeded(tcp) {
				errno = errnoOf(tcp.TakeErr())
			}
		})
	}
	return errno
}
