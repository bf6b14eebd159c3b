package sleeper

import (
	"net"
	"sync"
	"sync/atomic"

	"github.com/duet/duet/internal/system/fdwait"
)

// A Sleeper waits on one descriptor, which it does not own.
type Sleeper struct {
	waiter  *fdwait.Waiter
	arming  sync.Mutex // keeps Arm off a waiter that Fail is closing
	failure atomic.Pointer[error]
	closed  atomic.Bool
}

// New returns a sleeper for fd, not yet armed.
func New(fd int) (*Sleeper, error) {
	waiter, err := fdwait.New(fd)
	if err != nil {
		return nil, err
	}
	return &Sleeper{waiter: waiter}, nil
}

// Arm implements the method of nic.Queue.
func (s *Sleeper) Arm() bool {
	s.arming.Lock()
	defer s.arming.Unlock()
	return s.Err() == nil && s.waiter.Arm()
}

// Wait implements the method of nic.Queue.
func (s *Sleeper) Wait() error {
	if err := s.waiter.Wait(); err != nil && s.closed.Load() {
		return net.ErrClosed
	}
	return nil
}

// Fail sets Err, unless it is set, and makes Wait return. Any goroutine may call it.
func (s *Sleeper) Fail(err error) {
	s.arming.Lock()
	defer s.arming.Unlock()
	s.failure.CompareAndSwap(nil, &err)
	_ = s.waiter.Close()
}

// Err returns what Receive must report, if anything.
func (s *Sleeper) Err() error {
	if err := s.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// Close makes Wait fail.
func (s *Sleeper) Close() {
	s.closed.Store(true)
	_ = s.waiter.Close()
}
