package engine

import (
	"context"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/duet/duet/tcpip"
)

// A Conn is a TCP connection that behaves as *net.TCPConn does.
type Conn struct {
	socket
	tcp            *tcpip.Conn
	addrsSet       sync.Once // guards ends
	linger         int32
	index          int32        // in loop.conns, or untracked
	postedWrites   atomic.Int32 // writes that have been posted to the loop, and have not run
	writing        bool         // a Write is waiting for room, and others must wait their turn
	readShut       bool
	closeRequested bool // Shutdown waits for the subscribed task to close it
	hasUnsent      bool // that task holds data that there was no room for
}

// newConn needs the loop's lock.
func (l *Loop) newConn(tcp *tcpip.Conn, network string) *Conn {
	c := l.connAllocator.New()
	c.socket, c.tcp, c.linger = newSocket(l, network), tcp, -1
	c.lastEvent = l.received // a client that connects for each request counts as a frequent one
	tcp.Watch((*connWatcher)(c))
	l.conns.add(c)
	return c
}

// setAddrs needs no lock, since a connection's addresses never change.
func (c *Conn) setAddrs() {
	c.addrsSet.Do(func() {
		e := c.loop.engine
		c.ends = &ends{net.TCPAddrFromAddrPort(e.zoned(c.tcp.LocalAddr())), net.TCPAddrFromAddrPort(e.zoned(c.tcp.RemoteAddr()))}
	})
}

// LocalAddr implements net.Conn.
func (c *Conn) LocalAddr() net.Addr {
	c.setAddrs()
	return c.local
}

// RemoteAddr implements net.Conn.
func (c *Conn) RemoteAddr() net.Addr {
	c.setAddrs()
	return c.remote
}

func (c *Conn) fail(op string, err error) error {
	c.setAddrs()
	return c.socket.fail(op, err)
}

type connWatcher Conn

func (w *connWatcher) Ready(events tcpip.Events) {
	w.arrived()
	if events&tcpip.Readable != 0 {
		w.wake(&w.readers)
	}
	if events&tcpip.Writable != 0 {
		w.wake(&w.writers)
	}
}

// StartDial begins a handshake, and does not wait for it. It calls prepare before the SYN is sent.
// The caller must hold a port that it chooses, with [Engine.HoldPort].
func (e *Engine) StartDial(ctx context.Context, network string, local, remote netip.AddrPort, prepare func(*tcpip.Conn)) (c *Conn, err error) {
	l := e.pickLoop()
	if local.Port() != 0 { // only the loop that has a flow in TIME-WAIT can use it again
		l = e.loopOfUDP(local.Port())
	}
	err = e.ports.take(ctx, local.Port(), func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		if e.closing.Err() != nil {
			return net.ErrClosed
		}
		l.stack.SetTime(clock())
		tcp, err := l.stack.DialFrom(local, remote)
		if err == nil {
			prepare(tcp)
			c = l.newConn(tcp, network)
			l.push()
		}
		return err
	})
	return c, err
}

// Dial opens a connection. The caller wraps its error in a net.OpError.
func (e *Engine) Dial(ctx context.Context, network string, remote netip.AddrPort) (*Conn, error) {
	c, err := e.StartDial(ctx, network, netip.AddrPort{}, remote, func(*tcpip.Conn) {})
	if err != nil {
		return nil, asSyscall("connect", err)
	}
	l := c.loop
	l.mu.Lock()
	defer l.mu.Unlock()
	tcp := c.tcp
	defer context.AfterFunc(ctx, func() { _ = c.set(func() { c.writers.wake() }) })()
	for tcp.State().Opening() && ctx.Err() == nil {
		c.block(&c.writers)
	}
	switch {
	case c.closed:
		return nil, net.ErrClosed
	case tcp.State().Opening():
		err = ctx.Err()
	case tcp.Err() != nil && tcp.Buffered() == 0:
		err = asSyscall("connect", tcp.Err())
	default:
		return c, nil
	}
	c.release()
	l.push()
	return nil, err
}

// Read implements net.Conn.
func (c *Conn) Read(p []byte) (int, error) {
	c.loop.mu.Lock()
	n, err := c.read(p)
	c.loop.mu.Unlock()
	if err != nil && err != io.EOF { //nolint:errorlint // never wrapped
		err = c.fail("read", err)
	}
	return n, err
}

func (c *Conn) read(p []byte) (int, error) {
	if len(p) == 0 && !c.closed {
		return 0, nil
	}
	for {
		if err := c.usable(&c.readers); err != nil {
			return 0, err
		}
		n, err := c.tcp.Read(p)
		c.noteRead(n)
		switch {
		case err != tcpip.ErrWouldBlock: //nolint:errorlint // never wrapped
			c.loop.push() // a window update
			return n, err
		case c.readShut:
			return 0, io.EOF
		}
		c.await(&c.readers)
	}
}

// Write implements net.Conn.
func (c *Conn) Write(p []byte) (int, error) {
	return c.writeAll(func(from int) (int, error) { return c.tcp.Write(p[from:]) })
}

// WriteBlob is Write without the copy.
func (c *Conn) WriteBlob(b tcpip.Blob) (int, error) {
	return c.writeAll(func(from int) (int, error) { return c.tcp.WriteBlob(b.Slice(from, b.Len())) })
}

func (c *Conn) writeAll(offer func(from int) (int, error)) (int, error) {
	c.loop.mu.Lock()
	n, err := c.write(offer)
	c.loop.mu.Unlock()
	if err != nil {
		err = c.fail("write", err)
	}
	return n, err
}

func (c *Conn) write(offer func(from int) (int, error)) (written int, err error) {
	holding := false
	c.noteWrite()
	for err = c.usable(&c.writers); err == nil; err = c.usable(&c.writers) {
		if holding || !c.writing {
			var n int
			n, err = offer(written)
			written += n
			if err != tcpip.ErrWouldBlock { //nolint:errorlint // never wrapped
				c.loop.push()
				break
			}
			holding, c.writing = true, true
			// Pushing may take in the very ACK that makes room, so be waiting first.
			c.writers.waiting = true
			if c.loop.push(); !c.writers.waiting {
				continue
			}
		}
		c.await(&c.writers)
	}
	if holding {
		c.writing = false
		c.writers.wake()
	}
	return written, err
}

// Close implements net.Conn.
func (c *Conn) Close() error {
	l := c.loop
	l.mu.Lock()
	defer l.mu.Unlock()
	if c.closed {
		return c.fail("close", net.ErrClosed)
	}
	subscribed := c.events.task != nil
	c.events.task = nil
	l.stack.SetTime(clock())
	c.release()
	l.pushAt(clock())
	if c.linger > 0 && !subscribed {
		c.writers.setDeadline(clock() + tcpip.Instant(time.Duration(c.linger)*time.Second))
		for c.tcp.State().Draining() && !c.writers.expired() {
			c.block(&c.writers)
		}
		c.writers.close()
	}
	return nil
}

// release closes the connection, under the lock.
func (c *Conn) release() {
	c.setAddrs() // for the errors of socket's own methods
	c.markClosed()
	c.loop.conns.remove(c)
	if c.linger == 0 {
		c.tcp.Abort()
	} else {
		c.tcp.Close()
	}
}

// closedIfClosing returns net.ErrClosed in place of err once Shutdown has begun.
func closedIfClosing(e *Engine, err error) error {
	if e.closing.Err() != nil {
		return net.ErrClosed
	}
	return err
}
