package engine

import (
	"net"
	"os"
	"slices"
	"time"
)

// A ListenerShare is one of several users of a [Listener], as with SO_REUSEPORT. They take connections
// from one queue, so none is lost when a share is closed. Each has its own deadline.
type ListenerShare struct {
	listener  *Listener
	acceptors waitQueue // under the listener's lock, as is closed
	closed    bool
}

// Share adds a user of the listener. Closing the last one closes the listener.
func (ln *Listener) Share() *ListenerShare {
	share := &ListenerShare{listener: ln, acceptors: newWaitQueue()}
	ln.mu.Lock()
	defer ln.mu.Unlock()
	ln.shares = append(ln.shares, share)
	return share
}

// Share adds another user of the same listener. The caller must not close a share meanwhile.
func (s *ListenerShare) Share() *ListenerShare { return s.listener.Share() }

// LocalAddr returns the listener's address.
func (s *ListenerShare) LocalAddr() net.Addr { return s.listener.addr }

// AcceptNow returns a [*Conn], a connection of an included kernel listener, or nil if none is waiting.
func (s *ListenerShare) AcceptNow() net.Conn { return s.listener.take() }

// SetReadDeadline sets the deadline of Prepare and Wait.
func (s *ListenerShare) SetReadDeadline(t time.Time) error {
	s.listener.mu.Lock()
	defer s.listener.mu.Unlock()
	s.acceptors.setDeadline(deadlineOf(t))
	return nil
}

// SetWriteDeadline does nothing, since a listener is never written to.
func (s *ListenerShare) SetWriteDeadline(time.Time) error { return nil }

func (s *ListenerShare) usable() error {
	switch {
	case s.closed || s.listener.closed:
		return net.ErrClosed
	case s.listener.portLost:
		return errPortLost
	case s.acceptors.expired():
		return os.ErrDeadlineExceeded
	}
	return nil
}

// Prepare is that of a [Conn].
func (s *ListenerShare) Prepare(Direction) error {
	s.listener.mu.Lock()
	defer s.listener.mu.Unlock()
	s.acceptors.signalled = false
	return s.usable()
}

// Wait is that of a [Conn]. The event is the arrival of a connection.
func (s *ListenerShare) Wait(Direction) error {
	s.listener.mu.Lock()
	defer s.listener.mu.Unlock()
	for {
		if err := s.usable(); err != nil || s.acceptors.takeSignal() {
			return err
		}
		s.acceptors.wait(&s.listener.waiters)
	}
}

// Close ends the share.
func (s *ListenerShare) Close() error {
	ln := s.listener
	ln.mu.Lock()
	s.closed = true
	s.acceptors.close()
	ln.shares = slices.DeleteFunc(ln.shares, func(other *ListenerShare) bool { return other == s })
	last := len(ln.shares) == 0
	ln.mu.Unlock()
	if last {
		return ln.Close()
	}
	return nil
}
