package engine

import (
	"math"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/duet/duet/tcpip"
)

// A socket is the part that Conn and PacketConn have in common. The loop's lock guards it.
type socket struct {
	loop             *Loop
	events           subscription
	lastEvent        tcpip.Instant
	readers, writers waitQueue
	closed           bool
	portLost         bool   // only a UDP socket's is ever set
	owesAnswer       bool   // a UDP socket that answers has read since it last sent
	bytesSinceBlock  uint16 // bytes read since it last wrote or blocked; it saturates
	network          string
	*ends            // a Conn fills these in when they are first wanted
}

type ends struct{ local, remote net.Addr }

func newSocket(l *Loop, network string) socket {
	return socket{loop: l, network: network, readers: newWaitQueue(), writers: newWaitQueue()}
}

func (s *socket) init(l *Loop, network string) {
	*s = newSocket(l, network)
	s.ends = new(ends)
}

// A socket is in a bulk transfer once it has read bulkBytes without writing or blocking. Each
// arrival also counts as eventBytes, so that a run of small datagrams is a bulk transfer too.
const (
	bulkBytes  = 32 << 10
	eventBytes = 4 << 10
)

func (s *socket) noteRead(n int) {
	s.bytesSinceBlock = uint16(min(int(s.bytesSinceBlock)+n, math.MaxUint16))
}
func (s *socket) noteWrite() { s.bytesSinceBlock = 0 }

// isBulkReader is false while an answer is owed. Another goroutine is then to send it, and can run only if the reader blocks.
func (s *socket) isBulkReader() bool { return s.bytesSinceBlock >= bulkBytes && !s.owesAnswer }

// await waits for data to read or for space to write. In a bulk transfer it may take the loop's turns instead
// of blocking. It may return early.
func (s *socket) await(q *waitQueue) {
	if (q == &s.writers || s.isBulkReader()) && s.loop.stream(q) {
		return
	}
	s.block(q)
}

// block waits without taking any turn. It releases the loop's lock meanwhile, and may return early.
func (s *socket) block(q *waitQueue) {
	s.bytesSinceBlock = 0
	if s.loop.handoff.active {
		s.loop.passOn()
	}
	q.wait(&s.loop.waiters)
}

// Loop returns the loop that the socket belongs to.
func (s *socket) Loop() *Loop { return s.loop }

// LocalAddr implements net.Conn.
func (s *socket) LocalAddr() net.Addr { return s.local }

// RemoteAddr implements net.Conn.
func (s *socket) RemoteAddr() net.Addr { return s.remote }

// Subscribe has the loop run task once now, and then whenever the socket may be ready or has closed. The task
// must call TryRead each time, or it is not run again.
func (s *socket) Subscribe(task Task) error {
	s.loop.mu.Lock()
	defer s.loop.mu.Unlock()
	if s.closed {
		return net.ErrClosed
	}
	s.events = subscription{task: task}
	s.events.fire(s.loop)
	return nil
}

// Reschedule has the subscribed task run again.
func (s *socket) Reschedule() { _ = s.set(func() { s.events.fire(s.loop) }) }

// arrived is called when the network has something for the socket.
func (s *socket) arrived() {
	s.loop.policy.SawEvent(since(s.loop.received, s.lastEvent))
	s.lastEvent = s.loop.received
	s.noteRead(eventBytes)
	s.events.fire(s.loop)
}

func (s *socket) wake(q *waitQueue) {
	q.signalled = true
	if s.loop.waiters.wakeOrDefer(q) {
		s.loop.shouldYield = true
	}
}

func (s *socket) markClosed() {
	s.closed = true
	s.readers.close()
	s.writers.close()
	s.events.fire(s.loop)
}

// usable returns the error of a call that would wait in q, if the socket is closed or the deadline has passed.
func (s *socket) usable(q *waitQueue) error {
	switch {
	case s.closed:
		return net.ErrClosed
	case s.portLost:
		return errPortLost
	case q.expired():
		return os.ErrDeadlineExceeded
	}
	return nil
}

// set changes an option under the lock.
func (s *socket) set(change func()) error {
	l := s.loop
	l.mu.Lock()
	defer l.mu.Unlock()
	if s.closed {
		return s.fail("set", net.ErrClosed)
	}
	change()
	return nil
}

// SetDeadline implements net.Conn.
func (s *socket) SetDeadline(t time.Time) error {
	at := deadlineOf(t)
	return s.set(func() {
		s.readers.setDeadline(at)
		s.writers.setDeadline(at)
	})
}

// SetReadDeadline implements net.Conn.
func (s *socket) SetReadDeadline(t time.Time) error {
	at := deadlineOf(t)
	return s.set(func() { s.readers.setDeadline(at) })
}

// SetWriteDeadline implements net.Conn.
func (s *socket) SetWriteDeadline(t time.Time) error {
	at := deadlineOf(t)
	return s.set(func() { s.writers.setDeadline(at) })
}

func (s *socket) fail(op string, err error) error {
	if s.remote == nil {
		return &net.OpError{Op: op, Net: s.network, Addr: s.local, Err: asSyscall(op, err)}
	}
	return &net.OpError{Op: op, Net: s.network, Source: s.local, Addr: s.remote, Err: asSyscall(op, err)}
}

// asSyscall wraps an errno as package net does, for code that looks inside its errors.
func asSyscall(call string, err error) error {
	if errno, ok := err.(syscall.Errno); ok { //nolint:errorlint // an errno that is already wrapped keeps its message
		return os.NewSyscallError(call, errno)
	}
	return err
}
