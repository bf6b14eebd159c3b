//go:build dpdk && linux && cgo

package dpdk

import (
	"encoding/binary"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/fdwait"
)

// A queue without interrupts naps for a share of the time that it has been
// idle, so a frame is late by little more than that share of the gap before it.
const (
	minNap   = 50 * time.Microsecond
	maxNap   = 4 * time.Millisecond
	napShare = 8
)

func napAfter(idle time.Duration) time.Duration { return min(max(idle/napShare, minNap), maxNap) }

// A sleeper is the Arm and Wait of one queue. Only wait and rouse may run
// beside its other methods.
type sleeper struct {
	source wakeSource
	// signal is the device's descriptor, or a timerfd of ours: Go's own
	// timers sleep no less than a millisecond in an idle process.
	signal int
	alarm  int // an eventfd, for rouse
	either int // an epoll set of signal and alarm
	owned  []int
	waiter *fdwait.Waiter
	armed  atomic.Bool

	traffic     bool // since the last arm
	lastTraffic time.Time
	nap         time.Duration
}

// newSleeper returns a sleeper that wakes on fd, unless source is the timer.
func newSleeper(source wakeSource, fd int) (*sleeper, error) {
	s := &sleeper{source: source, signal: fd, traffic: true}
	if err := s.openDescriptors(); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *sleeper) openDescriptors() (err error) {
	if s.source == wakeByTimer {
		s.signal, err = s.own(unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC))
		if err != nil {
			return os.NewSyscallError("timerfd_create", err)
		}
	}
	s.alarm, err = s.own(unix.Eventfd(0, unix.EFD_CLOEXEC))
	if err != nil {
		return os.NewSyscallError("eventfd", err)
	}
	s.either, err = s.own(unix.EpollCreate1(unix.EPOLL_CLOEXEC))
	if err != nil {
		return os.NewSyscallError("epoll_create1", err)
	}
	if err := unix.SetNonblock(s.signal, true); err != nil {
		return os.NewSyscallError("fcntl", err)
	}
	for _, fd := range []int{s.signal, s.alarm} {
		if err := unix.EpollCtl(s.either, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN}); err != nil {
			return os.NewSyscallError("epoll_ctl", err)
		}
	}
	s.waiter, err = fdwait.New(s.either)
	return err
}

func (s *sleeper) own(fd int, err error) (int, error) {
	if err == nil {
		s.owned = append(s.owned, fd)
	}
	return fd, err
}

func (s *sleeper) noteTraffic() { s.traffic = true }

// expectAnswer follows a transmission, and cuts short a long nap under way.
func (s *sleeper) expectAnswer() {
	s.traffic = true
	if s.nap > minNap && s.armed.Load() {
		s.setTimer(minNap)
	}
}

// wantsInterrupt reports whether a wait may be relying on the device's interrupt.
func (s *sleeper) wantsInterrupt() bool { return s.source == wakeByInterrupt && s.armed.Load() }

func (s *sleeper) clearInterrupt() {
	var count [8]byte
	_, _ = unix.Read(s.signal, count[:])
}

func (s *sleeper) arm() bool {
	if s.source == wakeByTimer {
		now := time.Now()
		if s.traffic {
			s.traffic, s.lastTraffic = false, now
		}
		s.setTimer(napAfter(now.Sub(s.lastTraffic)))
	}
	s.armed.Store(true)
	return s.waiter.Arm()
}

// setTimer also clears an earlier expiry. It cannot fail on a timerfd.
func (s *sleeper) setTimer(nap time.Duration) {
	s.nap = nap
	_ = unix.TimerfdSettime(s.signal, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(nap))}, nil)
}

func (s *sleeper) wait() error {
	err := s.waiter.Wait()
	s.armed.Store(false)
	return err
}

// rouse ends the armed wait, and every later one.
func (s *sleeper) rouse() { _, _ = unix.Write(s.alarm, binary.NativeEndian.AppendUint64(nil, 1)) }

func (s *sleeper) close() {
	if s.waiter != nil {
		_ = s.waiter.Close()
	}
	for _, fd := range s.owned {
		_ = unix.Close(fd)
	}
}
