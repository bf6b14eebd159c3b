package shm

import (
	"net"
	"syscall"
	"time"
)

// A TCPConn has those methods of [net.TCPConn] that do not get round its Read and Write.
type TCPConn interface {
	net.Conn
	CloseRead() error
	CloseWrite() error
	SetKeepAlive(bool) error
	SetKeepAliveConfig(net.KeepAliveConfig) error
	SetKeepAlivePeriod(time.Duration) error
	SetLinger(seconds int) error
	SetNoDelay(bool) error
	SetReadBuffer(bytes int) error
	SetWriteBuffer(bytes int) error
}

// A Conn tells a stream of the calls on its carrier that it must know of. A type that embeds it must replace Read and Write.
type Conn struct {
	TCPConn
	Shared *Stream
}

// Close implements [net.Conn].
func (c *Conn) Close() error {
	c.Shared.Close()
	return c.TCPConn.Close()
}

// CloseRead is that of [net.TCPConn].
func (c *Conn) CloseRead() error {
	c.Shared.Shutdown(syscall.SHUT_RD)
	return c.TCPConn.CloseRead()
}

// CloseWrite is that of [net.TCPConn].
func (c *Conn) CloseWrite() error {
	c.Shared.Shutdown(syscall.SHUT_WR)
	return c.TCPConn.CloseWrite()
}

// SetDeadline implements [net.Conn].
func (c *Conn) SetDeadline(t time.Time) error {
	return c.setDeadline(TCPConn.SetDeadline, t, true, true)
}

// SetReadDeadline implements [net.Conn].
func (c *Conn) SetReadDeadline(t time.Time) error {
	return c.setDeadline(TCPConn.SetReadDeadline, t, true, false)
}

// SetWriteDeadline implements [net.Conn].
func (c *Conn) SetWriteDeadline(t time.Time) error {
	return c.setDeadline(TCPConn.SetWriteDeadline, t, false, true)
}

func (c *Conn) setDeadline(set func(TCPConn, time.Time) error, t time.Time, reader, writer bool) error {
	if t.IsZero() && c.Shared.mayBypassCarrier() { // clients clear theirs for each request, although they never set any
		return nil
	}
	defer c.Shared.DeadlineSet(t, reader, writer)
	return set(c.TCPConn, t)
}
