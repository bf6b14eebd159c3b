package engine

import (
	"errors"
	"net"
	"syscall"
)

// setOption calls set if the connection has the methods of C. Others, such as those of Unix sockets, ignore the option.
func setOption[C any](conn net.Conn, set func(C) error) error {
	if c, ok := conn.(C); ok {
		return set(c)
	}
	return nil
}

type bufferOptions interface {
	SetReadBuffer(int) error
	SetWriteBuffer(int) error
}

type tcpOptions interface {
	SetLinger(int) error
	SetNoDelay(bool) error
	SetKeepAlive(bool) error
	SetKeepAliveConfig(net.KeepAliveConfig) error
}

// LocalAddr is the adopted connection's.
func (a *Adopted) LocalAddr() net.Addr { return a.conn.LocalAddr() }

// RemoteAddr is the adopted connection's.
func (a *Adopted) RemoteAddr() net.Addr { return a.conn.RemoteAddr() }

// SetReadBuffer is that of net.TCPConn.
func (a *Adopted) SetReadBuffer(bytes int) error {
	return setOption(a.conn, func(c bufferOptions) error { return c.SetReadBuffer(bytes) })
}

// SetWriteBuffer is that of net.TCPConn.
func (a *Adopted) SetWriteBuffer(bytes int) error {
	return setOption(a.conn, func(c bufferOptions) error { return c.SetWriteBuffer(bytes) })
}

// SetNoDelay is that of net.TCPConn.
func (a *Adopted) SetNoDelay(noDelay bool) error {
	return setOption(a.conn, func(c tcpOptions) error { return c.SetNoDelay(noDelay) })
}

// SetKeepAlive is that of net.TCPConn.
func (a *Adopted) SetKeepAlive(enable bool) error {
	return setOption(a.conn, func(c tcpOptions) error { return c.SetKeepAlive(enable) })
}

// SetKeepAliveConfig is that of net.TCPConn.
func (a *Adopted) SetKeepAliveConfig(config net.KeepAliveConfig) error {
	return setOption(a.conn, func(c tcpOptions) error { return c.SetKeepAliveConfig(config) })
}

// SetLinger is that of net.TCPConn.
func (a *Adopted) SetLinger(seconds int) error {
	a.loop.mu.Lock()
	closed := a.closed
	if !closed {
		a.linger = seconds
	}
	a.loop.mu.Unlock()
	if closed {
		return net.ErrClosed
	}
	return a.applyLinger()
}

// applyLinger sets a linger time of zero while bytes are unsent, so that the peer gets a reset and no end of file even if the
// process is killed. The caller must not hold the loop's lock, since the adopted connection may rest on one of that loop's.
func (a *Adopted) applyLinger() error {
	a.lingering.Lock()
	defer a.lingering.Unlock()
	a.loop.mu.Lock()
	seconds := a.linger
	if a.hasUnsent {
		seconds = 0
	}
	a.loop.mu.Unlock()
	if seconds == a.appliedLinger {
		return nil
	}
	a.appliedLinger = seconds
	return setOption(a.conn, func(c tcpOptions) error { return c.SetLinger(seconds) })
}

// bare returns the errno in an error of package net, as a [Conn] gives it to its task.
func bare(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	return err
}
