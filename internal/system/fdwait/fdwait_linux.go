// Package fdwait sleeps in Go's netpoller until a descriptor is readable.
//
// A descriptor given to the netpoller itself would wake an idle thread for
// every frame, even while its loop is polling. So it sits in an epoll set of
// its own, silent until armed, and the netpoller watches that set.
package fdwait

import (
	"errors"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A Waiter watches one descriptor, which it does not own. Its Arm and Wait are
// those of nic.Queue.
type Waiter struct {
	set    *os.File
	raw    syscall.RawConn
	setFd  int
	fd     int
	events [1]unix.EpollEvent
	fired  func(uintptr) bool // made once, so that Wait does not allocate
}

// New returns a waiter for fd, not yet armed.
func New(fd int) (*Waiter, error) {
	setFd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	// os.NewFile hands only a non-blocking descriptor to the netpoller.
	if err = unix.SetNonblock(setFd, true); err == nil {
		err = unix.EpollCtl(setFd, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLONESHOT})
	}
	if err != nil {
		_ = unix.Close(setFd)
		return nil, os.NewSyscallError("epoll_ctl", err)
	}
	w := &Waiter{set: os.NewFile(uintptr(setFd), "epoll"), setFd: setFd, fd: fd}
	w.fired = func(uintptr) bool {
		n, _ := unix.EpollWait(setFd, w.events[:], 0)
		return n != 0
	}
	w.raw, err = w.set.SyscallConn()
	if err != nil {
		_ = w.set.Close()
		return nil, err
	}
	return w, nil
}

// Arm makes one Wait return as soon as the descriptor is readable or in error.
func (w *Waiter) Arm() bool {
	event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT}
	return unix.EpollCtl(w.setFd, unix.EPOLL_CTL_MOD, w.fd, &event) == nil
}

// Ring makes the current or the next Wait return, for work that does not come
// through the descriptor. Any goroutine may call it at any time.
func (w *Waiter) Ring() { _ = w.set.SetReadDeadline(time.Unix(1, 0)) }

// Wait blocks until an Arm has fired or Ring is called, or returns net.ErrClosed.
func (w *Waiter) Wait() error {
	err := w.raw.Read(w.fired)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = w.set.SetReadDeadline(time.Time{})
	}
	if err != nil {
		return net.ErrClosed
	}
	return nil
}

// Close ends Wait.
func (w *Waiter) Close() error { return w.set.Close() }
