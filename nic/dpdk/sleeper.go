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

// A queue without interrupts polls on a timer. The interval is a fraction of the time for which
// the queue has been idle, so a frame is delayed by little more than that fraction of the gap before it.
const (
	minInterval = 50 * time.Microsecond
	maxInterval = 4 * time.Millisecond
	idleShare   = 8
)

func intervalAfter(idle time.Duration) time.Duration {
	return min(max(idle/idleShare, minInterval), maxInterval)
}

// A sleeper implements Arm and Wait for one queue. Only wait and interrupt may run
// beside its other methods.
type sleeper struct {
	source wakeSource
	// signal is the device's descriptor, or a timerfd of ours: Go's own
	// timers sleep no less than a millisecond in an idle process.
	signal int
	alarm  int // an eventfd, for interrupt
	either int // an epoll set of signal and alarm
	owned  []int
	waiter *fdwait.Waiter
	armed  atomic.Bool

	traffic     bool // since the last arm
	lastTraffic time.Time
	interval    time.Duration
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

// expectAnswer is called after a transmission. It shortens the current interval, since an answer may come soon.
func (s *sleeper) expectAnswer() {
	s.traffic = true
	if s.interval > minInterval && s.armed.Load() {
		s.setTimer(minInterval)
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
		s.setTimer(intervalAfter(now.Sub(s.lastTraffic)))
	}
	s.armed.Store(true)
	return s.waiter.Arm()
}

// setTimer also clears an earlier expiry. It cannot fail on a timerfd.
func (s *sleeper) setTimer(interval time.Duration) {
	s.interval = interval
	_ = unix.TimerfdSettime(s.signal, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(interval))}, nil)
}

func (s *sleeper) wait() error {
	err := s.waiter.Wait()
	s.armed.Store(false)
	return err
}

// interrupt ends the armed wait, and every later one.
func (s *sleeper) interrupt() { _, _ = unix.Write(s.alarm, binary.NativeEndian.AppendUint64(nil, 1)) }

func (s *sleeper) close() {
	if s.waiter != nil {
		_ = s.waiter.Close()
	}
	for _, fd := range s.owned {
		_ = unix.Close(fd)
	}
}
