package gnetrun

import (
	"errors"
	"net"
	"time"
)

var errKeepAlive = errors.New("gnetrun: keep-alive needs a positive idle time, interval and count")

func (c *stream) LocalAddr() net.Addr            { return c.tcp.LocalAddr() }
func (c *stream) RemoteAddr() net.Addr           { return c.tcp.RemoteAddr() }
func (c *stream) SetReadBuffer(bytes int) error  { return c.tcp.SetReadBuffer(bytes) }
func (c *stream) SetWriteBuffer(bytes int) error { return c.tcp.SetWriteBuffer(bytes) }
func (c *stream) SetLinger(seconds int) error    { return c.tcp.SetLinger(seconds) }
func (c *stream) SetNoDelay(noDelay bool) error  { return c.tcp.SetNoDelay(noDelay) }

// gnet derives the interval and count from the idle time where they are not given.
const defaultProbes = 5

func (c *stream) SetKeepAlivePeriod(idle time.Duration) error {
	return c.SetKeepAlive(true, idle, idle/defaultProbes, defaultProbes)
}

func (c *stream) SetKeepAlive(enable bool, idle, interval time.Duration, count int) error {
	if !enable {
		return c.tcp.SetKeepAlive(false)
	}
	if idle <= 0 || interval <= 0 || count <= 0 {
		return errKeepAlive
	}
	return c.tcp.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: idle, Interval: interval, Count: count})
}
