package tcpip

import (
	"container/list"
	"io"
	"net/netip"
	"runtime"
	"syscall"

	"github.com/duet/duet/internal/finisher/connmem"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/clock"
	"github.com/duet/duet/tcpip/internal/ip"
	"github.com/duet/duet/tcpip/internal/receiver"
	"github.com/duet/duet/tcpip/internal/record"
	"github.com/duet/duet/tcpip/internal/recovery"
	"github.com/duet/duet/tcpip/internal/sender"
	"github.com/duet/duet/tcpip/internal/timestamp"
)

// A Conn is a TCP connection. Its user must Close or Abort it in the end.
//
// It holds the state machine of RFC 9293, and joins a sender and a receiver to the IP layer.
// It just fits one of the allocator's sizes. What a request has no use for comes
// last, so that a request among many connections misses the cache less.
type Conn struct {
	stack                 *Stack
	localPort, remotePort uint16
	state                 State
	queued                bool // in stack.due
	orphaned              bool // its user has closed or aborted it
	errReported           bool
	err                   errno // what ended the connection
	softErr               errno // from ICMP; reported if the connection times out
	hasOptions            bool  // it is in stack.options
	record                record.Writer
	path                  ip.Path
	watcher               Watcher
	listener              *Listener // until the handshake ends

	timer   clock.Timer // for the earliest of all deadlines
	closeAt Instant     // the end of TIME-WAIT, or of an orphan's time

	keepAlive keepAlive
	stamps    timestamp.State
	rcv       receiver.Receiver
	snd       sender.Sender

	orphan *list.Element // its place in stack.orphans
}

// An errno is a syscall.Errno in an eighth of the room.
type errno uint8

func (s *Stack) newConn(flow Flow, path ip.Path, state State) *Conn {
	c := &Conn{stack: s, localPort: flow.LocalPort, remotePort: flow.RemotePort, path: path, state: state, closeAt: Never}
	c.timer.Init((*connTimer)(c))
	iss, clockOffset := initialNumbers(&s.config.Seed, flow, s.clock.Now())
	c.snd.Init(iss)
	c.rcv.Init()
	c.stamps = timestamp.New(clockOffset)
	c.keepAlive.set(DefaultKeepAlive)
	s.conns.add(c)
	s.ports.countUser(c.localPort, 1)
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
func (c *Conn) LocalAddr() netip.AddrPort { return netip.AddrPortFrom(c.path.Local, c.localPort) }

// RemoteAddr returns the peer's end.
func (c *Conn) RemoteAddr() netip.AddrPort { return netip.AddrPortFrom(c.path.Remote, c.remotePort) }

func (c *Conn) flow() Flow {
	return Flow{Local: c.path.Local.As16(), Remote: c.path.Remote.As16(), LocalPort: c.localPort, RemotePort: c.remotePort}
}

// Err returns what broke the connection, if anything has.
func (c *Conn) Err() error {
	if c.err == 0 {
		return nil
	}
	return syscall.Errno(c.err)
}

// TakeErr is Err, but returns an error only if no call has reported it yet, as SO_ERROR does.
func (c *Conn) TakeErr() error {
	if c.err == 0 || c.errReported {
		return nil
	}
	c.errReported = true
	return c.Err()
}

// Peek copies the bytes that Read would return after the first skip, and leaves them to be read.
func (c *Conn) Peek(p []byte, skip int) int {
	n := max(min(len(p), c.rcv.Buffered()-skip), 0)
	if n > 0 {
		c.rcv.Peek(&c.stack.pool, p[:n], skip)
	}
	return n
}

// Buffered returns the number of bytes that can be read.
func (c *Conn) Buffered() int { return c.rcv.Buffered() }

// Ended reports whether nothing will arrive beyond what is buffered.
func (c *Conn) Ended() bool { return c.rcv.Finished() || c.state == Closed }

// Read takes bytes that have arrived. After the last it returns io.EOF, or
// the error that cut the stream short.
func (c *Conn) Read(p []byte) (int, error) {
	r, pool := &c.rcv, &c.stack.pool
	n := min(len(p), r.Buffered())
	switch {
	case n > 0:
		r.Read(pool, p[:n])
		c.record.SetUnread(pool.Arena(), r.Buffered() > 0)
		if !c.Ended() && (r.WindowShrunk() || r.MayDouble(pool) && r.NeedsUpdate(pool, c.mss())) {
			c.ackSoon()
		}
		return n, nil
	case len(p) == 0:
		return 0, nil
	case r.Finished():
		return 0, io.EOF
	case c.err != 0:
		c.errReported = true
		return 0, c.Err()
	}
	r.OnReadBlocked()
	return 0, ErrWouldBlock
}

// Write queues as much of p as there is room for, and returns ErrWouldBlock
// with the count if that was not all.
func (c *Conn) Write(p []byte) (int, error) { return c.write(connmem.Blob{Bytes: p}, false) }

// WriteBlob is Write without the copy.
func (c *Conn) WriteBlob(b Blob) (int, error) {
	// A blob on the heap would not outlive the process, so a connection with a record copies it.
	return c.write(b.blob, b.blob.Hold != nil || !c.record.Active())
}

func (c *Conn) write(b connmem.Blob, byReference bool) (int, error) {
	switch {
	case c.state.Opening():
		return 0, ErrWouldBlock
	case c.err != 0 && !c.errReported:
		c.errReported = true
		return 0, c.Err()
	case !c.state.writable():
		return 0, syscall.EPIPE
	}
	p, queue, pool := b.Bytes, c.snd.Queue(), &c.stack.pool
	room, moved := c.snd.Room(pool)
	if moved {
		c.record.OnWritten(pool, queue, c.snd.Flight().Una())
	}
	n := min(len(p), room)
	if n > 0 {
		if !byReference || !queue.AppendBlob(pool, connmem.Blob{Bytes: p[:n], Hold: b.Hold}) {
			first, second := queue.Extend(pool, n)
			fetch(c.stack.cache, p, first, second)
			runtime.KeepAlive(b.Hold)
		}
		c.record.OnWritten(pool, queue, c.snd.Flight().Una())
		c.markDue()
	}
	if n < len(p) {
		c.snd.OnWriteBlocked()
		return n, ErrWouldBlock
	}
	return n, nil
}

// SetNoDelay turns Nagle's algorithm off, as it is at first, or on.
func (c *Conn) SetNoDelay(noDelay bool) {
	c.snd.SetNagle(!noDelay)
	c.markDue()
}

// SetReadBuffer bounds the receive window, within 2 KiB and 8 MiB.
// It then no longer grows with the path.
func (c *Conn) SetReadBuffer(bytes int) {
	if c.rcv.FixLimit(bytes); !c.Ended() && !c.state.Opening() && c.rcv.NeedsUpdate(&c.stack.pool, c.mss()) {
		c.ackSoon()
	}
}

// SetWriteBuffer bounds the bytes that are written and not acknowledged, within 2 KiB and 8 MiB.
// The bound then no longer grows with the path.
func (c *Conn) SetWriteBuffer(bytes int) {
	if c.snd.FixLimit(bytes); c.snd.ReleaseWriter(&c.stack.pool) {
		c.notify(Writable)
	}
}

// SetResetOnExit says whether the connection is reset if the process ends, as with SO_LINGER
// and a time of zero. Otherwise it sends what is queued and then a FIN.
func (c *Conn) SetResetOnExit(reset bool) { c.record.Set(c.stack.pool.Arena(), record.Asked, reset) }

// markDue has the next Output call transmit.
func (c *Conn) markDue() {
	if !c.queued {
		c.queued = true
		c.stack.due.Push(c)
	}
}

// mss returns the payload of a full segment. It is worked out each time,
// because the link can change. Options come out of it (RFC 6691).
func (c *Conn) mss() int {
	return min(c.snd.PathMSS(), linkMSS(&c.stack.ip, &c.path)) - c.stamps.OptionLen()
}

// linkMSS returns the MSS that fills the largest packet which may start on a path.
func linkMSS(l *ip.Layer, path *ip.Path) int { return l.Room(path) - wire.TCPLen }

// defaultMSS is that of a peer which names none (RFC 9293 section 3.7.1).
func defaultMSS(path *ip.Path) uint16 { return uint16(path.MinRoom() - wire.TCPLen) }

// sizes returns what the sender needs in order to search for the path's MTU.
func (c *Conn) sizes() sender.Sizes {
	return sender.Sizes{LinkMSS: linkMSS(&c.stack.ip, &c.path), DefaultMSS: int(defaultMSS(&c.path)), Options: c.stamps.OptionLen()}
}

// env returns what loss recovery needs to know of the connection.
func (c *Conn) env(mss int) recovery.Env {
	return recovery.Env{Now: c.stack.clock.Now(), MSS: mss, Stamps: &c.stamps, Pool: &c.stack.boards}
}
