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

// A driver may accept a request for interrupts and never raise one, as that of igb's virtual functions does. So a queue
// polls until its interrupt has announced proofsNeeded bursts in a row, and again after a burst that came without it.
// To notice such a burst, it looks every trustedInterval even so.
const (
	proofsNeeded    = 3
	trustedInterval = time.Second
)

func intervalAfter(idle time.Duration) time.Duration {
	return min(max(idle/idleShare, minInterval), maxInterval)
}

// A sleeper implements Arm and Wait for one queue. Only wait and interrupt may run
// beside its other methods.
type sleeper struct {
	source wakeSource
	signal int // the device's descriptor, unless source is the timer
	// timer is a timerfd, as Go's own timers sleep no less than a millisecond in an idle process.
	timer  int
	alarm  int // an eventfd, for interrupt
	either int // an epoll set of those three
	owned  []int
	waiter *fdwait.Waiter
	armed  atomic.Bool

	traffic     bool // since the last arm
	lastTraffic time.Time
	interval    time.Duration
	expiry      time.Time // of the timer, while the interrupt is trusted

	slept  bool // The next burst after the wait is the one that the interrupt had to announce.
	owed   bool // That burst had frames.
	proofs int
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
	s.timer, err = s.own(unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC))
	if err != nil {
		return os.NewSyscallError("timerfd_create", err)
	}
	s.alarm, err = s.own(unix.Eventfd(0, unix.EFD_CLOEXEC))
	if err != nil {
		return os.NewSyscallError("eventfd", err)
	}
	s.either, err = s.own(unix.EpollCreate1(unix.EPOLL_CLOEXEC))
	if err != nil {
		return os.NewSyscallError("epoll_create1", err)
	}
	sources := []int{s.timer, s.alarm}
	if s.source != wakeByTimer {
		if err := unix.SetNonblock(s.signal, true); err != nil {
			return os.NewSyscallError("fcntl", err)
		}
		sources = append(sources, s.signal)
	}
	for _, fd := range sources {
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

// noteBurst is called after each look at the device.
func (s *sleeper) noteBurst(frames int) {
	s.traffic = s.traffic || frames > 0
	if s.slept && !s.armed.Load() {
		s.slept, s.owed = false, frames > 0
	}
}

// polls reports whether the timer is what a frame relies on.
func (s *sleeper) polls() bool {
	return s.source == wakeByTimer || s.source == wakeByInterrupt && s.proofs < proofsNeeded
}

// expectAnswer is called after a transmission. It shortens the current interval, since an answer may come soon.
func (s *sleeper) expectAnswer() {
	s.traffic = true
	if s.polls() && s.interval > minInterval && s.armed.Load() {
		s.setTimer(minInterval)
	}
}

// wantsInterrupt reports whether a wait may be relying on the device's interrupt.
func (s *sleeper) wantsInterrupt() bool { return s.source == wakeByInterrupt && s.armed.Load() }

// clearInterrupt also judges the interrupt by the last wait.
func (s *sleeper) clearInterrupt() {
	var count [8]byte
	n, _ := unix.Read(s.signal, count[:])
	switch {
	case s.owed && n > 0:
		s.proofs = min(s.proofs+1, proofsNeeded)
	case s.owed:
		s.proofs = 0
	}
	s.slept, s.owed = false, false
}

func (s *sleeper) arm() bool {
	if s.source != wakeByDescriptor {
		s.armTimer(time.Now())
	}
	s.slept = true
	s.armed.Store(true)
	return s.waiter.Arm()
}

func (s *sleeper) armTimer(now time.Time) {
	if s.traffic {
		s.traffic, s.lastTraffic = false, now
	}
	switch {
	case s.polls():
		s.setTimer(intervalAfter(now.Sub(s.lastTraffic)))
	case s.interval != trustedInterval || !now.Before(s.expiry):
		s.expiry = now.Add(trustedInterval)
		s.setTimer(trustedInterval)
	}
}

// setTimer also clears an earlier expiry. It cannot fail on a timerfd.
func (s *sleeper) setTimer(interval time.Duration) {
	s.interval = interval
	_ = unix.TimerfdSettime(s.timer, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(interval))}, nil)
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
