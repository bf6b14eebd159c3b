package tcpip

import (
	"container/list"
	"io"
	"net/netip"
	"runtime"
	"syscall"

	"github.com/duet/duet/internal/finisher/connmem"
)

// State is a connection's state (RFC 9293 section 3.3.2).
type State uint8

// The states. LISTEN is a [Listener].
const (
	Closed State = iota
	SynSent
	SynReceived
	Established
	CloseWait
	FinWait1
	Closing
	LastAck
	FinWait2
	TimeWait
)

func (s State) String() string {
	return [...]string{
		"CLOSED", "SYN-SENT", "SYN-RECEIVED", "ESTABLISHED", "CLOSE-WAIT",
		"FIN-WAIT-1", "CLOSING", "LAST-ACK", "FIN-WAIT-2", "TIME-WAIT",
	}[s]
}

// Opening reports whether the handshake is under way.
func (s State) Opening() bool { return s == SynSent || s == SynReceived }

// Draining reports whether a FIN is queued or sent, and not yet acknowledged.
func (s State) Draining() bool { return s == FinWait1 || s == Closing || s == LastAck }

func (s State) writable() bool { return s == Established || s == CloseWait }

// Bounds on a connection's queues, which start at defaultBuffer. Memory is taken only as they fill.
const (
	defaultBuffer = 384 << 10
	minBuffer     = 2 << 10
	maxBuffer     = 0xffff << windowScale
)

// maxConns bounds the connections of a stack, in all states.
const maxConns = 1 << 21

// A Conn is a TCP connection. Its user must Close or Abort it in the end.
//
// It just fits one of the allocator's sizes. What a request has no use for
// comes last, so that a request among many connections misses the cache less.
type Conn struct {
	stack                 *Stack
	localPort, remotePort uint16
	state                 State
	queued                bool // in stack.due
	orphaned              bool // its user has let go
	errReported           bool
	err                   errno         // what ended the connection
	softErr               errno         // from ICMP; reported if the connection times out
	recorded              connmem.Flags // those of its record, unread data aside
	resetCauses           resetCauses
	record                connmem.RecordID // zero if it has none
	path                  path
	watcher               Watcher
	listener              *Listener // until the handshake ends

	timer   timer   // for the earliest of all deadlines
	closeAt Instant // the end of TIME-WAIT, or of an orphan's time

	snd        sender
	rcv        receiver
	stamps     timestamps
	rtt        rttEstimator
	recovery   recovery
	pacer      pacer
	ecn        ecn
	keepAlive  keepAlive
	congestion congestion

	orphan *list.Element
}

// An errno is a syscall.Errno in an eighth of the room.
type errno uint8

func (s *Stack) newConn(flow Flow, p path, state State) *Conn {
	c := &Conn{stack: s, localPort: flow.localPort, remotePort: flow.remotePort, path: p, state: state, closeAt: Never}
	c.timer.owner = c
	iss, clockOffset := s.initialNumbers(flow)
	c.snd = sender{limit: defaultBuffer, deadline: Never, raiseAt: Never}
	c.recovery.alarmAt = Never
	c.snd.startAt(iss)
	c.rcv = receiver{ackAt: Never}
	c.rcv.setLimit(defaultBuffer)
	c.stamps.offset = clockOffset
	c.keepAlive.set(DefaultKeepAlive)
	s.enter(c)
	c.countPortUser(1)
	c.markDue()
	return c
}

// Watch sets who hears of the connection's events.
func (c *Conn) Watch(w Watcher) { c.watcher = w }

func (c *Conn) notify(events Events) {
	if c.watcher != nil {
		c.watcher.Ready(events)
	}
}

// State returns the connection's state.
func (c *Conn) State() State { return c.state }

// LocalAddr returns our end.
func (c *Conn) LocalAddr() netip.AddrPort { return netip.AddrPortFrom(c.path.local, c.localPort) }

// RemoteAddr returns the peer's end.
func (c *Conn) RemoteAddr() netip.AddrPort {
	return netip.AddrPortFrom(c.path.remote, c.remotePort)
}

func (c *Conn) flow() Flow {
	return Flow{c.path.local.As16(), c.path.remote.As16(), c.localPort, c.remotePort}
}

// Err returns what broke the connection, if anything has.
func (c *Conn) Err() error {
	if c.err == 0 {
		return nil
	}
	return syscall.Errno(c.err)
}

// Buffered returns the number of bytes that can be read.
func (c *Conn) Buffered() int { return c.rcv.data.length }

// Ended reports whether nothing will arrive beyond what is buffered.
func (c *Conn) Ended() bool { return c.rcv.finished || c.state == Closed }

// Read takes bytes that have arrived. After the last it returns io.EOF, or
// the error that cut the stream short.
func (c *Conn) Read(p []byte) (int, error) {
	n := min(len(p), c.rcv.data.length)
	switch {
	case n > 0:
		c.take(p[:n])
		c.rcv.noteRead(n)
		c.recordUnread()
		if c.stack.pool.short() {
			c.relieveReceiveQueue()
		}
		if c.offerFreedRoom(); c.rcv.squeezed && !c.Ended() {
			c.ackSoon()
		}
		return n, nil
	case len(p) == 0:
		return 0, nil
	case c.rcv.finished:
		return 0, io.EOF
	case c.err != 0:
		c.errReported = true
		return 0, c.Err()
	}
	c.rcv.readerWaits = true
	return 0, ErrWouldBlock
}

// Write queues as much of p as there is room for, and returns ErrWouldBlock
// with the count if that was not all.
func (c *Conn) Write(p []byte) (int, error) { return c.write(connmem.Blob{Bytes: p}, false) }

// WriteBlob is Write without the copy.
func (c *Conn) WriteBlob(b Blob) (int, error) {
	// A loan from the heap would not outlive the process.
	return c.write(b.blob, b.blob.Hold != nil || c.record == 0)
}

func (c *Conn) write(b connmem.Blob, mayBorrow bool) (int, error) {
	switch {
	case c.state.Opening():
		return 0, ErrWouldBlock
	case c.err != 0 && !c.errReported:
		c.errReported = true
		return 0, c.Err()
	case !c.state.writable():
		return 0, syscall.EPIPE
	}
	if c.snd.limit > defaultBuffer {
		c.tuneSendQueue() // memory may have become short since the last ACK
	}
	p, data := b.Bytes, &c.snd.data
	if c.stack.pool.short() {
		c.relieveSendQueue()
	}
	n := min(len(p), max(c.sendLimit()-data.length, 0))
	if n > 0 {
		if !mayBorrow || !data.borrow(&c.stack.pool, connmem.Blob{Bytes: p[:n], Hold: b.Hold}) {
			first, second := data.extend(&c.stack.pool, n)
			c.stack.fetch(p, first, second)
			runtime.KeepAlive(b.Hold)
		}
		c.recordWritten()
		c.markDue()
	}
	if n < len(p) {
		c.snd.writerWaits = true
		return n, ErrWouldBlock
	}
	return n, nil
}

// SetNoDelay turns Nagle's algorithm off, as it is at first, or on.
func (c *Conn) SetNoDelay(noDelay bool) {
	c.snd.nagle = !noDelay
	c.markDue()
}

// SetReadBuffer bounds the receive window, within 2 KiB and 8 MiB.
// It then no longer grows with the path.
func (c *Conn) SetReadBuffer(bytes int) {
	c.rcv.limitFixed = true
	c.rcv.setLimit(min(max(bytes, minBuffer), maxBuffer))
	c.offerFreedRoom()
}

// SetWriteBuffer bounds the bytes that are written and not acknowledged, within 2 KiB and 8 MiB.
// The bound then no longer grows with the path.
func (c *Conn) SetWriteBuffer(bytes int) {
	c.snd.limit, c.snd.limitFixed = int32(min(max(bytes, minBuffer), maxBuffer)), true
	c.wakeWriter()
}

func (c *Conn) markDue() {
	if !c.queued {
		c.queued = true
		c.stack.due.Push(c)
	}
}

// schedule is called whenever a deadline may have moved closer.
func (c *Conn) schedule() {
	if c.state != Closed {
		c.stack.timers.fireBy(&c.timer, min(c.snd.deadline, c.recovery.alarmAt, c.paceDeadline(), c.rcv.ackAt, c.closeAt, c.keepAliveAt()))
	}
}

func (c *Conn) expire() {
	now := c.stack.now
	if c.rcv.ackAt <= now {
		c.onAckDelayed()
	}
	if c.paceDeadline() <= now {
		c.snd.paceWaits = false
		c.markDue()
	}
	if c.recovery.alarmAt <= now {
		c.onRecoveryAlarm()
	}
	switch {
	case c.closeAt <= now && (c.state.Draining() || c.lastToAnswer()):
		c.timeOut()
	case c.closeAt <= now:
		c.finish()
	case c.snd.deadline <= now:
		c.onSendTimer()
	case c.keepAliveAt() <= now:
		c.onKeepAlive()
	}
	c.schedule()
}
