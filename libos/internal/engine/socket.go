package engine

import (
	"math"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/duet/duet/tcpip"
)

// A socket is what Conn and PacketConn share. The loop's lock guards it.
type socket struct {
	loop             *Loop
	events           subscription
	lastEvent        tcpip.Instant
	readers, writers gate
	closed           bool
	inflow           uint16 // bytes read since it last wrote or blocked, as far as they count
	network          string
	*ends            // a Conn's are made when they are first wanted
}

type ends struct{ local, remote net.Addr }

func newSocket(l *Loop, network string) socket {
	return socket{loop: l, network: network, readers: newGate(), writers: newGate()}
}

func (s *socket) init(l *Loop, network string) {
	*s = newSocket(l, network)
	s.ends = new(ends)
}

// A socket is in a bulk transfer if its inflow reaches bulkInflow. Each event
// counts as eventInflow bytes, so that a run of small datagrams is one too.
const (
	bulkInflow  = 32 << 10
	eventInflow = 4 << 10
)

func (s *socket) noteRead(n int) { s.inflow = uint16(min(int(s.inflow)+n, math.MaxUint16)) }
func (s *socket) noteWrite()     { s.inflow = 0 }

// await waits for data or for room. It may return early.
func (s *socket) await(g *gate) {
	if (g == &s.writers || s.inflow >= bulkInflow) && s.loop.stream(g) {
		return
	}
	s.block(g)
}

// block is await for a caller that takes no turns itself.
func (s *socket) block(g *gate) {
	s.inflow = 0
	if s.loop.handoff.active {
		s.loop.passOn()
	}
	g.wait(&s.loop.lobby)
}

// Loop returns the loop that the socket belongs to.
func (s *socket) Loop() *Loop { return s.loop }

// LocalAddr implements net.Conn.
func (s *socket) LocalAddr() net.Addr { return s.local }

// RemoteAddr implements net.Conn.
func (s *socket) RemoteAddr() net.Addr { return s.remote }

// Subscribe has the loop run task once now, and then whenever the socket may
// be ready or has closed. The task must poll the socket each time.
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

// Poke has the subscribed task run again.
func (s *socket) Poke() { _ = s.set(func() { s.events.fire(s.loop) }) }

// arrived is called when the network has something for the socket.
func (s *socket) arrived() {
	s.loop.policy.SawEvent(since(s.loop.received, s.lastEvent))
	s.lastEvent = s.loop.received
	s.noteRead(eventInflow)
	s.events.fire(s.loop)
}

func (s *socket) wake(g *gate) {
	if s.loop.lobby.open(g) {
		s.loop.readied = true
	}
}

func (s *socket) markClosed() {
	s.closed = true
	s.readers.shut()
	s.writers.shut()
	s.events.fire(s.loop)
}

// usable returns why a call that uses g cannot go on.
func (s *socket) usable(g *gate) error {
	switch {
	case s.closed:
		return net.ErrClosed
	case g.expired():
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
	if errno, ok := err.(syscall.Errno); ok { //nolint:errorlint // one that is wrapped has more to say
		return os.NewSyscallError(call, errno)
	}
	return err
}
