package forwarder

import (
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/fdwait"
	"github.com/duet/duet/internal/system/notify"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/vif/netd/internal/portmap"
)

// An event names a program's slot and queue. With slot zero, it names one of these sources instead.
const (
	keeperSource = iota
	linkSource
)

type event unix.EpollEvent

func (e *event) source() (slot portmap.Slot, queue int) { return portmap.Slot(e.Fd), int(e.Pad) }

type wait uint8

const (
	noWait wait = iota
	briefWait
	longWait
)

// An eventSet has everything that can wake one loop. An idle program adds no work to a poll.
type eventSet struct {
	epoll  int
	events [64]event
	// sleepers are the set itself and the link's queues, each with a goroutine that waits on it.
	sleepers []sleeper
	woken    chan struct{}
	pollable bool // The link's queues are in the epoll set too.
}

type waiter interface {
	Arm() bool
	Wait() error
}

type sleeper struct {
	waiter
	armed chan struct{}
}

func newEventSet() (*eventSet, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	s := &eventSet{epoll: epoll, woken: make(chan struct{}, 1), pollable: true}
	self, err := fdwait.New(epoll)
	if err != nil {
		return nil, err
	}
	s.watch(self)
	return s, nil
}

func (s *eventSet) add(fd int, events uint32, slot portmap.Slot, queue int) error {
	e := unix.EpollEvent{Events: events, Fd: int32(slot), Pad: int32(queue)}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(s.epoll, unix.EPOLL_CTL_ADD, fd, &e))
}

// addKick watches the eventfd that a program writes to wake the loop. It is edge-triggered, so each write is an event,
// and the eventfd need never be read.
func (s *eventSet) addKick(fd int, slot portmap.Slot, queue int) error {
	return s.add(fd, unix.EPOLLIN|unix.EPOLLET, slot, queue)
}

// remove must come before close, because other processes have the same file open.
func (s *eventSet) remove(fd int) { _ = unix.EpollCtl(s.epoll, unix.EPOLL_CTL_DEL, fd, nil) }

func (s *eventSet) addLink(queues []nic.Queue) error {
	for _, q := range queues {
		s.watch(q)
		pollable, ok := q.(driver.Pollable)
		s.pollable = s.pollable && ok
		if !ok {
			continue
		}
		if err := s.add(pollable.Descriptor(), unix.EPOLLIN, 0, linkSource); err != nil {
			return err
		}
	}
	return nil
}

func (s *eventSet) watch(w waiter) {
	armed := make(chan struct{}, 1)
	s.sleepers = append(s.sleepers, sleeper{w, armed})
	go func() {
		for range armed {
			if w.Wait() != nil {
				return
			}
			notify.Send(s.woken)
		}
	}()
}

// linkRetry is how soon a full link is tried again.
const linkRetry = 100 * time.Microsecond

// poll waits as w says, and returns the events. Under load the gaps between frames are short, and waiting them out in
// one system call costs far less than going through Go's scheduler.
func (s *eventSet) poll(w wait) []event {
	switch {
	case w == briefWait:
		_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(linkRetry))), nil)
	case w == longWait && s.pollable:
		if events := s.collect(1); len(events) > 0 {
			return events
		}
		fallthrough
	case w == longWait:
		s.sleep()
	}
	return s.collect(0)
}

func (s *eventSet) collect(milliseconds uintptr) []event {
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(s.epoll), uintptr(unsafe.Pointer(&s.events)), uintptr(len(s.events)), milliseconds, 0, 0)
	if errno != 0 {
		return nil
	}
	return s.events[:n]
}

func (s *eventSet) sleep() {
	for _, sleeper := range s.sleepers {
		if !sleeper.Arm() {
			return
		}
		notify.Send(sleeper.armed)
	}
	<-s.woken
}
