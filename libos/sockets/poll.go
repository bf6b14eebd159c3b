//go:build linux && (amd64 || arm64)

package sockets

import (
	"net"
	"syscall"
	"time"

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

func waitableOf(fd int) waitable {
	switch s := descriptors.get(fd); {
	case s == nil:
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
	w := waitableOf(fd)
	if w == nil {
		return syscall.EBADF
	}
	if _, isUDP := w.(*engine.PortShare); isUDP && mode == 'w' {
		growStackForSend(-1)
	}
	return unlessExiting(w.Prepare(mode == 'w'))
}

// sendStackBytes is about what the calls that send a datagram need of a goroutine's stack.
const sendStackBytes = 3 << 10

// growStackForSend has a large frame, which it does not touch if index is negative. Servers often answer each datagram
// from a new goroutine, whose stack is too small for a send. Growing it costs time for every frame that is on it, so
// it is cheaper here than at the bottom of those calls.
//
//go:noinline
func growStackForSend(index int) byte {
	if index < 0 {
		return 0
	}
	var frame [sendStackBytes]byte
	return frame[index]
}

// Wait blocks until the call is worth trying again.
func Wait(fd, mode int) error {
	if w := waitableOf(fd); w != nil {
		return unlessExiting(w.Wait(mode == 'w'))
	}
	return syscall.EBADF
}

// SetDeadline bounds the waiting.
func SetDeadline(fd int, t time.Time, mode int) (err error) {
	w := waitableOf(fd)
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
	if s := descriptors.get(fd); s != nil {
		s.close()
	}
}

// Read is a blocking read from a TCP connection. It returns [io.EOF] at the end of the stream.
func Read(fd int, p []byte) (int, error) {
	s := descriptors.get(fd)
	if s == nil || s.conn == nil {
		return 0, syscall.EBADF
	}
	n, err := s.conn.ReadRaw(p)
	return n, unlessExiting(err)
}

// Write is a blocking write of all of p to a TCP connection.
func Write(fd int, p []byte) (int, error) {
	s := descriptors.get(fd)
	if s == nil || s.conn == nil {
		return 0, syscall.EBADF
	}
	if !onStack(p) {
		n, err := s.conn.WriteRaw(p)
		return n, unlessExiting(err)
	}
	buffer := getScratch()
	defer buffer.release()
	for written := 0; ; {
		n, err := s.conn.WriteRaw(buffer[:copy(buffer[:], p[written:])])
		if written += n; err != nil || written == len(p) {
			return written, unlessExiting(err)
		}
	}
}
