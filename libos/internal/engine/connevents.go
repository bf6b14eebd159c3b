package engine

import (
	"net"
	"slices"
	"time"

	"github.com/duet/duet/tcpip"
)

// TryRead is Read for a subscribed task. It does not wait: with nothing to read
// it returns zero. It can return data and the end of the stream together.
// After [net.ErrClosed] the task must call Close or Finish, and may write until then.
func (c *Conn) TryRead(p []byte) (n int, err error) {
	l := c.loop
	l.mu.Lock()
	defer l.mu.Unlock()
	if c.closed || c.closeRequested {
		return 0, net.ErrClosed
	}
	c.events.queued = false
	if c.tcp.Buffered() > 0 {
		n, _ = c.tcp.Read(p)
	}
	if c.tcp.Buffered() > 0 {
		c.events.fire(l)
	} else if c.tcp.Ended() {
		_, err = c.tcp.Read(p)
	}
	return n, err
}

// TryWrite is Write for a subscribed task. It does not wait: it takes what there
// is room for, and the task runs again when there is more.
func (c *Conn) TryWrite(p []byte) (int, error) {
	c.loop.mu.Lock()
	defer c.loop.mu.Unlock()
	if c.closed {
		return 0, net.ErrClosed
	}
	n, err := c.tcp.Write(p)
	c.loop.pushForTask()
	c.setHasUnsent(err == tcpip.ErrWouldBlock) //nolint:errorlint // never wrapped
	if c.hasUnsent {
		err = nil
	}
	return n, err
}

// setHasUnsent records that the task holds bytes which the stack has not taken. Such a stream must end in a
// reset, even if the process is killed.
func (c *Conn) setHasUnsent(hasUnsent bool) {
	if c.hasUnsent != hasUnsent {
		c.hasUnsent = hasUnsent
		c.updateResetOnExit()
	}
}

// AddPostedWrites adjusts the number of writes that have been posted to the loop and have not run. Shutdown
// waits for them.
func (c *Conn) AddPostedWrites(writes int32) { c.postedWrites.Add(writes) }

const (
	finishStep    = 64 << 10
	finishTimeout = 2 * time.Minute // for each step
)

// Finish is Close for a subscribed task that still has something to write.
// The rest goes out in the background, and Shutdown waits for it.
func (c *Conn) Finish(rest []byte) {
	e := c.loop.engine
	e.backgroundWriters.Add(1)
	_ = c.set(func() {
		c.events.task = nil
		c.loop.conns.remove(c)
		if c.linger == 0 {
			rest = nil
		}
	})
	go func() {
		defer e.backgroundWriters.Add(-1)
		for step := range slices.Chunk(rest, finishStep) {
			_ = c.SetWriteDeadline(time.Now().Add(finishTimeout))
			if _, err := c.Write(step); err != nil {
				_ = c.SetLinger(0)
				break
			}
		}
		_ = c.set(func() { c.setHasUnsent(false) })
		_ = c.Close()
	}()
}
