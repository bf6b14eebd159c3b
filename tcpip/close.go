package tcpip

import (
	"cmp"
	"math"
	"syscall"
	"time"

	"github.com/duet/duet/nic/wire"
)

const (
	timeWaitPeriod = 60 * time.Second
	// maxTimeWait bounds the connections in TIME-WAIT. Others skip it, as in Linux.
	maxTimeWait = 1 << 17
	// reuseAfter is when our timestamps have surely moved past a connection in TIME-WAIT.
	reuseAfter = time.Second
)

func (c *Conn) setState(state State) {
	c.stack.stats.count(c.state, -1)
	c.stack.stats.count(state, 1)
	if c.state != TimeWait && (state == TimeWait || state == Closed) {
		c.countPortUser(-1)
		c.leaveOrphans()
		c.endRecord()
		if a := c.adoptee(); a != nil {
			a.end()
		}
	}
	c.state = state
}

func (s *Stats) count(state State, delta int) {
	if state.Draining() {
		s.Closing += delta
	} else if state == TimeWait {
		s.TimeWait += delta
	}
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
	if c.rcv.data.length > 0 || c.state.Opening() {
		c.Abort()
		return
	}
	c.orphaned = true
	c.dropReceived()
	_ = c.CloseWrite() // an error only says that it has ended already
	if c.orphan == nil && (c.state.Draining() || c.state == FinWait2) {
		c.becomeOrphan()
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
			c.pacer.next = 0
			c.sendNew()
		}
		c.sendReset()
	}
	c.fail(syscall.ECONNABORTED)
	if c.rcv.data.length > 0 { // a stream that was cut short must not end in io.EOF
		c.rcv.finished, c.err = false, cmp.Or(c.err, errno(syscall.ECONNABORTED))
	}
	c.dropReceived()
}

// AbortAll resets every connection.
func (s *Stack) AbortAll() {
	for _, c := range s.conns {
		c.abandon()
	}
	s.pool.dropSpares(math.MaxInt)
}

// AbortOn resets the connections of some local ports.
func (s *Stack) AbortOn(matches func(port uint16) bool) {
	for _, c := range s.conns {
		if matches(c.localPort) {
			c.abandon()
		}
	}
}

func (c *Conn) abandon() {
	if c.orphaned && c.state == FinWait2 && !c.adoptee().isResetting() {
		c.finish() // the peer has everything, and may not have read it yet
	} else {
		c.Abort()
	}
}

func (c *Conn) sendReset() {
	s, record := c.stack, c.recordReset()
	switch {
	case c.send(c.acceptableSeq(), wire.RST|wire.ACK, payload{}):
	case c.deferReset(record):
		return
	default:
		s.drop(DropLinkFull)
	}
	s.unflushed.keepRecord(s.pool.arena, record)
}

func (c *Conn) dropReceived() {
	c.rcv.data.release(&c.stack.pool)
	c.rcv.early = nil
}

// dropEarly forgets what lies beyond a hole that will never be filled.
func (c *Conn) dropEarly() {
	r := &c.rcv
	r.early, r.data.extent = nil, int32(r.data.length)
	if r.data.length == 0 {
		r.data.release(&c.stack.pool)
	}
}

func (c *Conn) onFin() {
	c.rcv.nxt++
	c.rcv.finished = true
	c.dropEarly()
	switch c.state {
	case Established:
		c.setState(CloseWait)
	case FinWait1:
		c.setState(Closing)
	case FinWait2:
		c.enterTimeWait()
	}
}

func (c *Conn) onFinAcked() {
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
	if c.orphaned {
		c.closeAt = c.stack.now.add(c.finWait())
	}
	c.recordFlags()
	c.schedule()
}

func (c *Conn) enterTimeWait() {
	c.setState(TimeWait)
	c.closeAt = c.stack.now
	if c.stack.stats.TimeWait <= maxTimeWait {
		c.closeAt = c.closeAt.add(timeWaitPeriod)
	}
	if c.orphaned {
		c.notify(Writable)
		c.watcher = nil // let the user's state be collected
	}
	c.schedule()
}

// yieldsTo reports whether g, a SYN, opens a successor to a connection in TIME-WAIT (RFC 6191 section 2), or to one that is being reset.
func (c *Conn) yieldsTo(g *segment) bool {
	if c.state != TimeWait {
		return c.adoptee().isResetting()
	}
	if c.stamps.enabled && g.options.HasTimestamp && g.options.TSVal != c.stamps.recent {
		return stampBefore(c.stamps.recent, g.options.TSVal)
	}
	return !g.seq.before(c.rcv.nxt) || g.options.HasTimestamp && !c.stamps.enabled
}

// reusable reports whether a dial may take over the flow, with PAWS to keep old segments out.
func (c *Conn) reusable() bool {
	return c.state == TimeWait && c.stamps.enabled && c.stack.now.since(c.stamps.recentAt) > reuseAfter
}

// succeed starts a new connection's numbers beyond those of the one in
// TIME-WAIT that it replaces (RFC 9293 section 3.6.1). The clock behind initial
// numbers is slower than a fast transfer.
func (c *Conn) succeed(old *Conn) {
	if old != nil {
		c.snd.startAt(old.snd.max.add(1 << 16))
		c.stamps.floor = old.stampClock() + 1
	}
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
	c.leaveListener()
	s.timers.stop(&c.timer)
	s.remove(c)
	if s.config.Siblings != nil {
		s.config.Siblings.Release(c.flow())
	}
	c.snd.data.release(&s.pool)
	c.releaseScoreboard()
	c.dropEarly()
	c.notify(Readable | Writable)
}
