package xdp

import (
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// A watcher tells queues that their interface was removed. An AF_XDP socket
// then never polls as ready or in error, so a loop would sleep for ever.
type watcher struct {
	notices *os.File // rtnetlink's, for every interface
	running sync.WaitGroup
}

func newWatcher() (*watcher, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, os.NewSyscallError("create a netlink socket", err)
	}
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Groups: unix.RTMGRP_LINK}); err != nil {
		_ = unix.Close(fd)
		return nil, os.NewSyscallError("subscribe to link changes", err)
	}
	return &watcher{notices: os.NewFile(uintptr(fd), "rtnetlink")}, nil
}

// start takes each notice only as a cue to ask a socket whether it is still
// bound. That needs no parsing, and holds when notices were lost.
func (w *watcher) start(l *link) {
	w.running.Go(func() {
		var notice [unix.SizeofNlMsghdr]byte
		for !l.queues[0].socket.isUnbound() {
			if _, err := w.notices.Read(notice[:]); err != nil && !errors.Is(err, unix.ENOBUFS) {
				return
			}
		}
		l.fail(errRemoved)
	})
}

func (w *watcher) close() {
	_ = w.notices.Close()
	w.running.Wait()
}
