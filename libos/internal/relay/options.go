package relay

import (
	"net"
	"time"
)

// Addresses, deadlines and options are the kernel socket's.

// LocalAddr implements [net.Conn].
func (c *Conn) LocalAddr() net.Addr { return c.kernel.LocalAddr() }

// RemoteAddr implements [net.Conn].
func (c *Conn) RemoteAddr() net.Addr { return c.kernel.RemoteAddr() }

// SetDeadline implements [net.Conn].
func (c *Conn) SetDeadline(t time.Time) error { return c.kernel.SetDeadline(t) }

// SetReadDeadline implements [net.Conn].
func (c *Conn) SetReadDeadline(t time.Time) error { return c.kernel.SetReadDeadline(t) }

// SetWriteDeadline implements [net.Conn].
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.kernel.SetWriteDeadline(t) }

// SetKeepAlive is that of [net.TCPConn].
func (c *Conn) SetKeepAlive(enable bool) error { return c.kernel.SetKeepAlive(enable) }

// SetKeepAliveConfig is that of [net.TCPConn].
func (c *Conn) SetKeepAliveConfig(config net.KeepAliveConfig) error {
	return c.kernel.SetKeepAliveConfig(config)
}

// SetKeepAlivePeriod is that of [net.TCPConn].
func (c *Conn) SetKeepAlivePeriod(idle time.Duration) error { return c.kernel.SetKeepAlivePeriod(idle) }

// SetNoDelay is that of [net.TCPConn].
func (c *Conn) SetNoDelay(noDelay bool) error { return c.kernel.SetNoDelay(noDelay) }

// SetReadBuffer is that of [net.TCPConn].
func (c *Conn) SetReadBuffer(bytes int) error { return c.kernel.SetReadBuffer(bytes) }

// SetWriteBuffer is that of [net.TCPConn].
func (c *Conn) SetWriteBuffer(bytes int) error { return c.kernel.SetWriteBuffer(bytes) }

// SetLinger is that of [net.TCPConn].
func (c *Conn) SetLinger(seconds int) error {
	c.abortive.Store(seconds == 0)
	return c.kernel.SetLinger(seconds)
}
