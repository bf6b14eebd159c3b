package alarm

import (
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// An Alarm watches one descriptor, which it does not own.
type Alarm struct {
	set    *os.File // an epoll set, in which fd is silent until armed
	raw    syscall.RawConn
	setFd  int
	fd     int
	events [1]unix.EpollEvent
	fired  func(uintptr) bool // made once, so that Wait does not allocate
}

// New returns an alarm for fd, not yet armed.
func New(fd int) (*Alarm, error) {
	setFd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	if err = unix.SetNonblock(setFd, true); err == nil {
		err = unix.EpollCtl(setFd, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLONESHOT})
	}
	if err != nil {
		_ = unix.Close(setFd)
		return nil, os.NewSyscallError("epoll_ctl", err)
	}
	a := &Alarm{set: os.NewFile(uintptr(setFd), "epoll"), setFd: setFd, fd: fd}
	a.fired = func(uintptr) bool {
		n, _ := unix.EpollWait(setFd, a.events[:], 0)
		return n != 0
	}
	if a.raw, err = a.set.SyscallConn(); err != nil {
		_ = a.set.Close()
		return nil, err
	}
	return a, nil
}

// Arm makes one Wait return as soon as the descriptor is readable. It must not race Close.
func (a *Alarm) Arm() bool {
	event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT}
	return unix.EpollCtl(a.setFd, unix.EPOLL_CTL_MOD, a.fd, &event) == nil
}

// Ring makes the current or the next Wait return. Any goroutine may call it at any time.
func (a *Alarm) Ring() { _ = a.set.SetReadDeadline(time.Unix(1, 0)) }

// Wait blocks until an Arm has fired or Ring is called, or returns os.ErrClosed.
func (a *Alarm) Wait() error {
	err := a.raw.Read(a.fired)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = a.set.SetReadDeadline(time.Time{})
	}
	if err != nil {
		return os.ErrClosed
	}
	return nil
}

// Close ends Wait.
func (a *Alarm) Close() error { return a.set.Close() }
