package handover

import (
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/fdwait"
)

// ErrEnded is what a runner gets once the holder has closed the link.
var ErrEnded = fmt.Errorf("the link's holder has closed it: %w", unix.ENODEV)

// An EndSignal is a pair of sockets on which the holder says that the link has
// ended, as a descriptor cannot be taken back. A holder that dies says nothing,
// and its runner carries on.
//
// The runner's end also lets it ask about interfaces in the holder's network
// namespace. A netlink socket would too, but would carry the holder's privilege.
type EndSignal struct{ holder, runner int }

// NewEndSignal makes the pair in the calling thread's network namespace.
func NewEndSignal() (EndSignal, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return EndSignal{}, os.NewSyscallError("socketpair", err)
	}
	// Without this, a runner could leave descriptors there whose closing blocks the holder.
	_ = unix.Shutdown(ends[0], unix.SHUT_RD)
	return EndSignal{holder: ends[0], runner: ends[1]}, nil
}

// RunnerEnd is the descriptor to hand over.
func (t EndSignal) RunnerEnd() int { return t.runner }

// Signal tells the runner, and any later one, that the link has ended.
func (t EndSignal) Signal() {
	_ = unix.Sendto(t.holder, []byte{0}, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, nil)
}

// Close signals the end, and closes both sockets.
func (t EndSignal) Close() {
	t.Signal()
	_ = unix.Close(t.holder)
	_ = unix.Close(t.runner)
}

// HasEnded reports whether the holder has signalled the end to this runner's socket.
func HasEnded(runnerEnd int) bool {
	n, _, _ := unix.Recvfrom(runnerEnd, make([]byte, 1), unix.MSG_DONTWAIT|unix.MSG_PEEK)
	return n == 1
}

// A Listener waits at the runner's end of an end signal.
type Listener struct {
	fd      int
	waiter  *fdwait.Waiter
	running sync.WaitGroup
}

// Listen calls ended, on a goroutine of its own, if the link ends before Close.
func Listen(runnerEnd int, ended func()) (*Listener, error) {
	fd, err := Duplicate(runnerEnd)
	if err != nil {
		return nil, err
	}
	l := &Listener{fd: fd}
	l.waiter, err = fdwait.New(fd)
	if err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	l.waiter.Arm()
	l.running.Go(func() {
		if l.waiter.Wait() == nil && HasEnded(fd) {
			ended()
		}
	})
	return l, nil
}

// Close returns once no call is under way. It does nothing on nil.
func (l *Listener) Close() {
	if l == nil {
		return
	}
	_ = l.waiter.Close()
	l.running.Wait()
	_ = unix.Close(l.fd)
}
