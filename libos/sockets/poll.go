//go:build linux && (amd64 || arm64)

package sockets

import (
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/duet/duet/internal/system/hooked"
	"github.com/duet/duet/libos/internal/engine"
)

// These functions stand in for the runtime's poller. Their mode is 'r', 'w', or for a deadline their
// sum, and their errors are those of package net, such as net.ErrClosed and os.ErrDeadlineExceeded.

// A waitable is a socket that has been bound or connected.
type waitable interface {
	Prepare(engine.Direction) error
	Wait(engine.Direction) error
	SetReadDeadline(time.Time) error
	SetWriteDeadline(time.Time) error
}

func waitableOf(s *socket) waitable {
	switch {
	case s == nil:
	case s.viaNetd != nil:
		return s.viaNetd
	case s.conn != nil:
		return s.conn
	case s.udp != nil:
		return s.udp
	case s.listener != nil:
		return s.listener
	}
	return nil
}

// Prepare comes before the first try of a call that may have to wait.
func Prepare(fd, mode int) error {
	w := waitableOf(descriptors.Get(fd))
	if w == nil {
		return syscall.EBADF
	}
	return unlessExiting(w.Prepare(mode == 'w'))
}

// Wait blocks until the call is worth trying again.
func Wait(fd, mode int) error {
	if w := waitableOf(descriptors.Get(fd)); w != nil {
		return unlessExiting(w.Wait(mode == 'w'))
	}
	return syscall.EBADF
}

// SetDeadline bounds the waiting. The caller holds no reference to the descriptor, and the lowest bit of state says that it is being closed.
func SetDeadline(fd int, state *uint64, t time.Time, mode int) (err error) {
	s := descriptors.Get(fd)
	// That bit is set before the number is given up. So if it is clear after the lookup, the number still had its socket.
	if atomic.LoadUint64(state)&1 != 0 {
		return net.ErrClosed
	}
	w := waitableOf(s)
	if w == nil {
		return syscall.EBADF
	}
	if mode != 'w' {
		err = w.SetReadDeadline(t)
	}
	if mode != 'r' {
		err = w.SetWriteDeadline(t)
	}
	if err != nil {
		return unlessExiting(net.ErrClosed)
	}
	return nil
}

// Evict ends all waiting on a descriptor that is being closed.
func Evict(fd int) {
	if s := descriptors.Get(fd); s != nil {
		s.close()
	}
}

// Read is a blocking read from a TCP connection. It returns [io.EOF] at the end of the stream.
func Read(fd int, p []byte) (int, error) {
	s := descriptors.Get(fd)
	if s == nil || s.conn == nil {
		return 0, syscall.EBADF
	}
	n, err := s.read(p)
	return n, unlessExiting(err)
}

// Write is a blocking write of all of p to a TCP connection.
func Write(fd int, p []byte) (int, error) {
	s := descriptors.Get(fd)
	if s == nil || s.conn == nil {
		return 0, syscall.EBADF
	}
	if !hooked.OnStack(p) {
		n, err := s.write(p)
		return n, unlessExiting(err)
	}
	buffer := hooked.GetScratch()
	defer buffer.Release()
	for written := 0; ; {
		n, err := s.write(buffer[:copy(buffer[:], p[written:])])
		if written += n; err != nil || written == len(p) {
			return written, unlessExiting(err)
		}
	}
}
