package engine

import (
	"math"
	"net"
	"time"

	"github.com/duet/duet/tcpip"
)

// tune changes the TCP connection, and sends or schedules what follows from that.
func (c *Conn) tune(change func()) error {
	return c.set(func() {
		now := clock()
		c.loop.stack.SetTime(now)
		change()
		c.loop.pushAt(now)
	})
}

// CloseWrite is that of net.TCPConn.
func (c *Conn) CloseWrite() (err error) {
	if c.tune(func() { err = c.tcp.CloseWrite() }) != nil {
		err = net.ErrClosed
	}
	if err != nil {
		return c.fail("close", err)
	}
	return nil
}

// CloseRead is that of net.TCPConn on Linux: Read no longer waits for data.
func (c *Conn) CloseRead() error {
	if c.set(func() {
		c.readShut = true
		c.wake(&c.readers)
	}) != nil {
		return c.fail("close", net.ErrClosed)
	}
	return nil
}

// SetLinger is that of net.TCPConn.
func (c *Conn) SetLinger(seconds int) error {
	return c.set(func() {
		c.linger = int32(min(max(seconds, -1), math.MaxInt32))
		c.updateResetOnExit()
	})
}

func (c *Conn) updateResetOnExit() { c.tcp.SetResetOnExit(c.linger == 0 || c.hasUnsent) }

// SetNoDelay is that of net.TCPConn.
func (c *Conn) SetNoDelay(noDelay bool) error { return c.tune(func() { c.tcp.SetNoDelay(noDelay) }) }

// SetReadBuffer is that of net.TCPConn.
func (c *Conn) SetReadBuffer(bytes int) error { return c.tune(func() { c.tcp.SetReadBuffer(bytes) }) }

// SetWriteBuffer is that of net.TCPConn.
func (c *Conn) SetWriteBuffer(bytes int) error { return c.tune(func() { c.tcp.SetWriteBuffer(bytes) }) }

// SetKeepAlive is that of net.TCPConn.
func (c *Conn) SetKeepAlive(enable bool) error {
	return c.SetKeepAliveConfig(net.KeepAliveConfig{Enable: enable, Idle: -1, Interval: -1, Count: -1})
}

// SetKeepAlivePeriod is that of net.TCPConn.
func (c *Conn) SetKeepAlivePeriod(idle time.Duration) error {
	return c.tune(func() {
		k := c.tcp.KeepAlive()
		k.Idle = wholeSeconds(choose(idle, k.Idle, tcpip.DefaultKeepAlive.Idle))
		c.tcp.SetKeepAlive(k)
	})
}

// SetKeepAliveConfig is that of net.TCPConn.
func (c *Conn) SetKeepAliveConfig(config net.KeepAliveConfig) error {
	return c.tune(func() {
		k, standard := c.tcp.KeepAlive(), tcpip.DefaultKeepAlive
		c.tcp.SetKeepAlive(tcpip.KeepAlive{
			Enable:   config.Enable,
			Idle:     wholeSeconds(choose(config.Idle, k.Idle, standard.Idle)),
			Interval: wholeSeconds(choose(config.Interval, k.Interval, standard.Interval)),
			Count:    choose(config.Count, k.Count, standard.Count),
		})
	})
}

// choose applies the rule of net.KeepAliveConfig: negative changes nothing, and zero is the default.
func choose[T int | time.Duration](asked, current, standard T) T {
	switch {
	case asked < 0:
		return current
	case asked == 0:
		return standard
	}
	return asked
}

// wholeSeconds rounds up, as package net does for the kernel.
func wholeSeconds(d time.Duration) time.Duration {
	return max(d, (d + time.Second - 1).Truncate(time.Second))
}
