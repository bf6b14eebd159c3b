package tcpip

import (
	"cmp"
	"syscall"
)

// setState makes every change of state after the handshake.
func (c *Conn) setState(state State) {
	s := c.stack
	s.stats.count(c.state, -1)
	s.stats.count(state, 1)
	if c.state != TimeWait && (state == TimeWait || state == Closed) {
		s.ports.countUser(c.localPort, -1)
		s.orphans.remove(c)
		c.record.Free(s.pool.Arena())
		if a := c.adoptee(); a != nil {
			a.end()
		}
	}
	c.state = state
	c.snd.SetFINQueued(state.Draining())
}

// CloseWrite sends a FIN after what is queued. Reading goes on.
func (c *Conn) CloseWrite() error {
	switch c.state {
	case Established:
		c.setState(FinWait1)
	case CloseWait:
		c.setState(LastAck)
	case Closed, SynSent, SynReceived:
		return syscall.ENOTCONN
	}
	c.markDue()
	c.notify(Writable)
	return nil
}

// Close lets go of the connection, which sends what is queued and then a FIN.
// With unread data it is reset instead, so that the peer knows (RFC 2525 section 2.17).
func (c *Conn) Close() {
	if c.rcv.Buffered() > 0 || c.state.Opening() {
		c.Abort()
		return
	}
	c.orphaned = true
	c.rcv.Release(&c.stack.pool)
	_ = c.CloseWrite() // an error only says that it has ended already
	if c.orphan == nil && (c.state.Draining() || c.state == FinWait2) {
		c.stack.orphans.add(c)
	}
	switch c.state {
	case FinWait2:
		c.enterFinWait2()
	case TimeWait:
		c.watcher = nil // let the user's state be collected
	}
}

// Abort lets go of the connection and resets it. What the windows allow is
// sent first, since a kernel would have sent it during Write.
func (c *Conn) Abort() {
	if a := c.adoptee(); a != nil {
		a.reset()
		return
	}
	c.orphaned = true
	if c.state != Closed && c.state != SynSent && c.state != TimeWait {
		if !c.state.Opening() {
			c.snd.Flight().Congestion().SkipPause()
			c.sendNew()
		}
		c.stack.resets.reset(c)
	}
	c.fail(syscall.ECONNABORTED)
	if c.rcv.Buffered() > 0 { // a stream that was cut short must not end in io.EOF
		c.err = cmp.Or(c.err, errno(syscall.ECONNABORTED))
	}
	c.rcv.Release(&c.stack.pool)
}

// AbortAll resets every connection.
func (s *Stack) AbortAll() {
	s.conns.abandon(func(*Conn) bool { return true })
	s.pool.ReleaseSpares()
}

// AbortOn resets the connections of some local ports.
func (s *Stack) AbortOn(matches func(port uint16) bool) {
	s.conns.abandon(func(c *Conn) bool { return matches(c.localPort) })
}

// abandon is Abort, but sends no reset to a peer that has all our data and may not have read it yet.
func (c *Conn) abandon() {
	if c.orphaned && c.state == FinWait2 && !c.adoptee().isResetting() {
		c.finish()
	} else {
		c.Abort()
	}
}

func (c *Conn) onFIN() {
	c.rcv.OnFIN(&c.stack.pool)
	switch c.state {
	case Established:
		c.setState(CloseWait)
	case FinWait1:
		c.setState(Closing)
	case FinWait2:
		c.enterTimeWait()
	}
}

func (c *Conn) onFINAcked() {
	c.notify(Writable)
	switch c.state {
	case FinWait1:
		c.enterFinWait2()
	case Closing:
		c.enterTimeWait()
	case LastAck:
		c.finish()
	}
}

func (c *Conn) enterFinWait2() {
	c.setState(FinWait2)
	if now := c.stack.clock.Now(); c.adoptee() != nil && !c.adoptee().lastToAnswer() {
		c.closeAt = now.Add(briefFinWait)
	} else if c.orphaned {
		c.closeAt = now.Add(orphanFinWait)
	}
	c.record.OnFINAcked(c.stack.pool.Arena())
	c.schedule()
}

func (c *Conn) fail(err syscall.Errno) {
	if c.state != Closed {
		c.err = errno(err)
		c.finish()
	}
}

// finish takes the connection out of the stack. What it has received can still be read.
func (c *Conn) finish() {
	s := c.stack
	c.setState(Closed)
	if c.listener != nil {
		c.listener.endHandshake(c)
	}
	s.clock.Stop(&c.timer)
	s.conns.remove(c)
	c.dropOptions()
	s.siblings.Release(c.flow())
	c.snd.Release(&s.pool, &s.boards)
	c.rcv.DropOutOfOrder(&s.pool)
	c.notify(Readable | Writable)
}
