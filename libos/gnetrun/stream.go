package gnetrun

import (
	"bytes"
	"errors"
	"net"
	"os"

	"github.com/panjf2000/gnet/v2"
)

// maxBuffered bounds what a connection holds unread, and what it holds unsent.
const maxBuffered = 1 << 30

var (
	errUnread = errors.New("gnetrun: the handler has left 1 GiB unread; consume or discard input in OnTraffic")
	errUnsent = errors.New("gnetrun: the peer has left 1 GiB unread; check OutboundBuffered before writing")
)

// A stream is a TCP connection as a gnet.Conn.
type stream struct {
	connBase
	tcp            transport
	held           *bytes.Buffer // if not nil, unread is its tail
	unsent         *bytes.Buffer // what the stack had no room for, or nil
	opened, closed bool
	finished       bool          // OnClose, which may still write, has returned
	registered     chan struct{} // if not nil, closed after OnOpen
}

// Run handles whatever has happened to the connection.
func (c *stream) Run() {
	l := c.loop
	l.enter()
	defer l.leave()
	if !c.opened {
		c.open()
	}
	if c.closed {
		return
	}
	n, err := c.tcp.TryRead(l.buffer)
	if c.unsent != nil {
		_ = c.Flush() // TryRead reports the same error, now or next time
	}
	if n > 0 {
		c.traffic(l.buffer[:n])
	}
	if l.service.stopping.Load() || errors.Is(err, net.ErrClosed) {
		c.close(nil)
	} else if err != nil {
		c.close(os.NewSyscallError("read", err)) // as gnet reports it, even for io.EOF
	}
}

func (c *stream) open() {
	c.opened = true
	out, action := c.loop.service.handler.OnOpen(c)
	if len(out) > 0 {
		_, _ = c.Write(out)
	}
	if c.registered != nil {
		close(c.registered)
	}
	c.act(action)
}

// traffic calls OnTraffic, with fresh after what the handler left last time.
func (c *stream) traffic(fresh []byte) {
	if c.held == nil {
		c.unread = fresh
	} else {
		c.held.Next(c.held.Len() - len(c.unread))
		c.held.Write(fresh)
		c.unread = c.held.Bytes()
	}
	c.act(c.loop.service.handler.OnTraffic(c))
	switch {
	case len(c.unread) == 0:
		putBuffer(c.held)
		c.held, c.unread = nil, nil
	case len(c.unread) > maxBuffered:
		c.close(errUnread)
	case c.held == nil:
		c.held = getBuffer()
		c.held.Write(c.unread)
		c.unread = c.held.Bytes()
	}
}

func (c *stream) act(action gnet.Action) {
	switch action {
	case gnet.Close:
		c.close(nil)
	case gnet.Shutdown:
		c.loop.service.stopByHandler()
	}
}

func (c *stream) close(cause error) {
	if c.closed {
		return
	}
	c.closed = true
	s := c.loop.service
	s.forget(c)
	action := s.handler.OnClose(c, cause)
	if c.unsent != nil {
		c.tcp.Finish(c.unsent.Bytes())
	} else {
		_ = c.tcp.Close()
	}
	c.held, c.unread, c.unsent, c.finished = nil, nil, nil, true
	c.act(action)
	s.working.Done()
}

func (c *stream) Close() error { return c.CloseWithCallback(nil) }

func (c *stream) CloseWithCallback(callback gnet.AsyncCallback) error {
	return c.later(callback, func() error {
		c.close(nil)
		return nil
	})
}

func (c *stream) Wake(callback gnet.AsyncCallback) error {
	return c.later(callback, func() error {
		if !c.closed {
			c.traffic(nil)
		}
		return nil
	})
}

// later runs f on the loop, and then the callback with its result.
func (c *stream) later(callback gnet.AsyncCallback, f func() error) error {
	return c.loop.post(func() {
		if err := f(); callback != nil {
			_ = callback(c, err)
		}
	})
}
