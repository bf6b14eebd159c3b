package netdev

import (
	"errors"
	"os"
	"sync"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

const (
	// pollPeriod is how long a change may go unnoticed from another network namespace, where no notice comes.
	pollPeriod = 200 * time.Millisecond
	// maxNotice has room for the description of an interface with hundreds of virtual functions.
	maxNotice = 64 << 10
)

// A Watcher reports the changes of an interface's settings.
type Watcher struct {
	probe    *Probe
	changed  func(Settings)
	settings Settings
	notices  *os.File // It is nil if the watcher polls.
	datagram []byte
	stop     chan struct{}
	running  sync.WaitGroup
	stopOnce sync.Once
}

// Watch calls changed with the interface's settings before it returns, and then from a goroutine of its own after
// each change, until the interface is gone. It also calls it for a notice that changes none of the [Settings], such
// as one about offloads. From another network namespace it polls, and misses failovers and short flaps.
//
// The watcher needs no privilege. Close it before the probe.
func (p *Probe) Watch(changed func(Settings)) *Watcher {
	w := &Watcher{probe: p, changed: changed, notices: p.subscribe(), datagram: make([]byte, maxNotice), stop: make(chan struct{})}
	p.read(&w.settings)
	if w.settings.Down && w.notices != nil { // The probe's answer lags behind a carrier that has just come.
		w.catchUp()
		w.settings.Reconnects = 0
	}
	changed(w.settings)
	w.running.Go(func() {
		if w.notices != nil {
			w.listen()
		}
		w.poll()
	})
	return w
}

// subscribe returns a socket for the notices about all interfaces, or nil if they cannot be had.
func (p *Probe) subscribe() *os.File {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return nil
	}
	if !p.sharesNamespace(fd) || unix.Bind(fd, &unix.SockaddrNetlink{Groups: unix.RTMGRP_LINK}) != nil {
		_ = unix.Close(fd)
		return nil
	}
	return os.NewFile(uintptr(fd), "rtnetlink")
}

// sharesNamespace reports whether a socket that the calling thread has made is in the interface's namespace.
func (p *Probe) sharesNamespace(socket int) bool {
	p.mu.RLock()
	defer p.mu.RUnlock()
	ours, err := unix.GetsockoptUint64(socket, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
	if err != nil { // The option came with Linux 5.14.
		return !p.borrowed
	}
	theirs, err := unix.GetsockoptUint64(p.socket, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
	return err == nil && ours == theirs
}

// listen follows the notices until the interface is gone or the socket fails.
func (w *Watcher) listen() {
	w.ask()
	for !w.settings.Gone {
		switch n, err := w.notices.Read(w.datagram); {
		case errors.Is(err, unix.ENOBUFS): // Notices were lost, and the queue must be empty before it has room for an answer.
			w.applyWaiting()
			w.probe.read(&w.settings)
			w.catchUp()
			w.settings.Reconnects++
			w.changed(w.settings)
		case err != nil:
			return
		case w.settings.applyNotices(w.datagram[:n], w.probe.index):
			w.changed(w.settings)
		}
	}
}

// catchUp brings the settings up to date without waiting for a notice. The kernel answers within the request's system call.
func (w *Watcher) catchUp() {
	w.ask()
	w.applyWaiting()
}

func (w *Watcher) applyWaiting() {
	if raw, err := w.notices.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			for n, err := 0, error(nil); err == nil; n, err = unix.Read(int(fd), w.datagram) {
				w.settings.applyNotices(w.datagram[:n], w.probe.index)
			}
		})
	}
}

// ask has the kernel send a notice about the interface. It waits for the lock that every reconfiguration on the host takes.
func (w *Watcher) ask() {
	request, about := nl.NewNetlinkRequest(unix.RTM_GETLINK, 0), nl.NewIfInfomsg(unix.AF_UNSPEC)
	about.Index = int32(w.probe.index)
	request.AddData(about)
	_, _ = w.notices.Write(request.Serialize()) // Without an answer, what the probe has read stands.
}

func (w *Watcher) poll() {
	for !w.settings.Gone {
		select {
		case <-w.stop:
			return
		case <-time.After(pollPeriod):
		}
		last := w.settings
		if w.probe.read(&w.settings); w.settings != last {
			w.changed(w.settings)
		}
	}
}

// Close returns once the last report has been made. It does nothing on nil, or a second time.
func (w *Watcher) Close() {
	if w == nil {
		return
	}
	w.stopOnce.Do(func() {
		close(w.stop)
		if w.notices != nil {
			_ = w.notices.Close()
		}
	})
	w.running.Wait()
}
