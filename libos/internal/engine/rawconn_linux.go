package engine

import (
	"io"
	"net"
	"net/netip"
	"syscall"
	"unsafe"

	"github.com/duet/duet/tcpip"
)

// This file has the calls behind a descriptor of package sockets. Their errors are
// not wrapped, and those whose names end in Now return tcpip.ErrWouldBlock in place of waiting.

// A Vector is the buffers of one system call.
type Vector []syscall.Iovec

// At returns one of the buffers.
func (v Vector) At(i int) []byte { return unsafe.Slice(v[i].Base, v[i].Len) }

// Len returns the sum of the buffers' lengths.
func (v Vector) Len() (n int) {
	for i := range v {
		n += int(v[i].Len)
	}
	return n
}

// Gather copies as much of the buffers as fits to p.
func (v Vector) Gather(p []byte) (n int) {
	for i := range v {
		n += copy(p[n:], v.At(i))
	}
	return n
}

func (v Vector) scatter(p []byte) (n int) {
	for i := range v {
		n += copy(v.At(i), p[n:])
	}
	return n
}

// Ends returns the connection's addresses, which never change.
func (c *Conn) Ends() (local, remote netip.AddrPort) { return c.tcp.LocalAddr(), c.tcp.RemoteAddr() }

// Use calls f under the loop's lock, and then sends what follows from it. It reports false if the connection is closed.
func (c *Conn) Use(f func(*tcpip.Conn)) bool { return c.tune(func() { f(c.tcp) }) == nil }

// ReadRaw is Read without the [net.OpError].
func (c *Conn) ReadRaw(p []byte) (int, error) {
	c.loop.mu.Lock()
	n, err := c.read(p)
	c.loop.mu.Unlock()
	return n, err
}

// WriteRaw is Write without the [net.OpError].
func (c *Conn) WriteRaw(p []byte) (int, error) {
	c.loop.mu.Lock()
	n, err := c.write(func(from int) (int, error) { return c.tcp.Write(p[from:]) })
	c.loop.mu.Unlock()
	return n, err
}

// ReadNow fills the buffers in turn, and returns [io.EOF] at the end of the stream. With peek, the bytes stay to be read again.
func (c *Conn) ReadNow(v Vector, peek bool) (n int, err error) {
	c.loop.mu.Lock()
	defer c.loop.mu.Unlock()
	if c.closed {
		return 0, net.ErrClosed
	}
	if c.tcp.Buffered() == 0 {
		var probe [1]byte
		if _, err = c.tcp.Read(probe[:]); err == tcpip.ErrWouldBlock && c.readShut { //nolint:errorlint // never wrapped
			err = io.EOF
		}
		return 0, err
	}
	for i := 0; i < len(v) && c.tcp.Buffered() > 0; i++ {
		if peek {
			n += c.tcp.Peek(v.At(i), n)
			continue
		}
		got, _ := c.tcp.Read(v.At(i)) // it cannot fail while bytes are buffered
		c.noteRead(got)
		n += got
	}
	c.loop.push() // a window update
	return n, nil
}

// WriteNow queues as much of the buffers as there is room for. It returns an error only if that is nothing.
func (c *Conn) WriteNow(v Vector) (n int, err error) {
	c.loop.mu.Lock()
	defer c.loop.mu.Unlock()
	switch {
	case c.closed:
		return 0, net.ErrClosed
	case c.writing:
		return 0, tcpip.ErrWouldBlock
	}
	c.noteWrite()
	for i := 0; i < len(v) && err == nil; i++ {
		var taken int
		taken, err = c.tcp.Write(v.At(i))
		n += taken
	}
	c.loop.push()
	if n > 0 {
		err = nil
	}
	return n, err
}

// A Datagram describes one that was received.
type Datagram struct {
	tcpip.Envelope
	From netip.AddrPort
	// Copied is less than Length if the buffers were too short.
	Copied, Length int
}

// ReadNow copies the next datagram. With peek, it stays to be read again.
func (s *PortShare) ReadNow(v Vector, peek bool) (Datagram, error) {
	s.loop.mu.Lock()
	defer s.loop.mu.Unlock()
	switch {
	case s.closed:
		return Datagram{}, net.ErrClosed
	case s.portLost:
		return Datagram{}, errPortLost
	case s.port.refused != 0:
		return Datagram{}, s.port.takeRefusal()
	case s.received.empty():
		return Datagram{}, tcpip.ErrWouldBlock
	}
	header, payload := s.received.first()
	d := Datagram{Envelope: header.envelope, From: header.from, Copied: v.scatter(payload), Length: len(payload)}
	if !peek {
		s.received.discard()
		s.port.noteTaken(&s.socket)
	}
	return d, nil
}
