package tcpip

import (
	"net/netip"
	"syscall"
	"time"

	"github.com/duet/duet/internal/finisher/connmem"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/buffer"
	"github.com/duet/duet/tcpip/internal/clock"
	"github.com/duet/duet/tcpip/internal/drop"
	"github.com/duet/duet/tcpip/internal/segment"
	"github.com/duet/duet/tcpip/internal/timestamp"
)

const (
	// An adopted connection has no measure of its path, and its peer is waiting. So it repeats
	// one segment up to quickTries times, at least quickDelay apart, beside what its timeouts resend.
	quickDelay = 20 * time.Millisecond
	quickTries = 4
	// resetTries is how often a reset is repeated. After quickTries the pauses double, so the last is over in about a second.
	resetTries = 9
	// briefFinWait is how long an adopted connection on a shared address waits for the peer's FIN.
	// What the peer sends later is refused by the address's owner, much as it would be here.
	briefFinWait = 2 * time.Second
)

// An adoptee is what an adopted connection needs beyond others. It is the connection's
// watcher, since there is no user, so other connections need no field for it.
//
// The process that had the connection may have sent any part of the queue and the FIN. So
// an ACK of any of that is accepted, and a reset is repeated until the peer has confirmed it.
type adoptee struct {
	conn    *Conn
	stream  *connmem.Stream // until its queue is loaded
	length  int             // of that queue
	phase   adoptedPhase
	waited  bool // for its neighbour's hardware address
	tries   uint8
	una     segment.Seq // when the timer was set
	probeAt segment.Seq // a byte that the peer has acknowledged
	timer   clock.Timer
}

type adoptedPhase uint8

const (
	// finishing sends the queue and a FIN.
	finishing adoptedPhase = iota
	// flushing has yet to send its first flight, which a reset follows.
	flushing
	// resetting repeats a reset, whose number is the connection's oldest unacknowledged one.
	resetting
)

// newAdoptee gives a new connection all of a record's state but its queue.
func newAdoptee(c *Conn, stream *connmem.Stream) *adoptee {
	a := &adoptee{conn: c, stream: stream, length: stream.Len}
	a.timer.Init(a)
	c.watcher, c.orphaned = a, true

	has := func(flag connmem.Flags) bool { return stream.Flags&flag != 0 }
	now, start, scale := c.stack.clock.Now(), segment.Seq(stream.Start), stream.Scale
	if has(connmem.FinAcked) {
		start++
	}
	if scale == connmem.NoScale {
		scale = 0
	}
	c.stamps = timestamp.Resume(has(connmem.Timestamps), stream.Stamp, now)
	c.rcv.Resume(segment.Seq(stream.Received), has(connmem.PeerFinished), stream.Scale != connmem.NoScale, has(connmem.SACK))
	c.snd.StartAt(start)
	c.snd.Synchronize(stream.MSS, scale, has(connmem.SACK))
	c.snd.Resume(c.mss(), c.rcv.Next())
	c.keepAlive.enabled = false
	c.closeAt = now.Add(max(orphanLife-stream.Age, 0))
	return a
}

// adoptee returns nil unless c is adopted.
func (c *Conn) adoptee() *adoptee {
	if !c.orphaned {
		return nil
	}
	a, _ := c.watcher.(*adoptee)
	return a
}

// Ready implements [Watcher].
func (*adoptee) Ready(Events) {}

// LocalAddr implements [ip.Waiter].
func (a *adoptee) LocalAddr() netip.Addr { return a.conn.path.Local }

// Resume implements [ip.Waiter].
func (a *adoptee) Resume() { a.conn.markDue() }

// Rerouted implements [ip.Waiter].
func (a *adoptee) Rerouted() {
	a.waited = false
	a.conn.markDue()
}

// isResetting is false for a nil adoptee.
func (a *adoptee) isResetting() bool { return a != nil && a.phase == resetting }

// lastToAnswer reports whether the address may fall silent once the connection has
// ended, so that a peer which is still there needs a reset. It is false for a nil adoptee.
func (a *adoptee) lastToAnswer() bool {
	return a != nil && !a.conn.stack.config.Role.HasSomePorts() && !a.conn.stack.config.BriefFinWait
}

// load copies the queue, and starts the connection.
func (a *adoptee) load() {
	c, stream, s := a.conn, a.stream, a.conn.stack
	a.stream = nil
	err := c.snd.Queue().Load(&s.pool, stream)
	switch finAcked := stream.Flags&connmem.FinAcked != 0; {
	case err != nil || stream.Flags&connmem.Reset != 0:
		a.phase = flushing
		c.SetResetOnExit(true)
	case finAcked && c.rcv.Finished():
		c.finish()
		return
	case finAcked:
		c.enterFinWait2()
	case c.rcv.Finished():
		c.setState(LastAck)
	default:
		c.setState(FinWait1)
	}
	start := c.snd.Flight().Una()
	if c.state == FinWait2 {
		start--
	}
	if c.describe(start) {
		if c.snd.Queue().Len() > 0 {
			c.record.OnWritten(&s.pool, c.snd.Queue(), start)
		}
		// This makes the new record count. It comes last, because that record hides the one that was read.
		c.record.OnOrphaned(s.pool.Arena(), s.clock.Now().Add(-stream.Age))
	}
	c.markDue()
	c.schedule()
}

// prepareToSend reports whether the connection may transmit as others do.
func (a *adoptee) prepareToSend() bool {
	c, adopted := a.conn, &a.conn.stack.ip.Adopted
	if a.stream != nil || a.phase == resetting {
		return false
	}
	adopted.Announce(c.path.Local)
	if !a.waited && adopted.Await(&c.path, a) {
		a.waited = true
		return false
	}
	if a.phase == flushing {
		a.reset()
		return false
	}
	if a.tries < quickTries && !a.timer.Running() && c.state.Draining() {
		a.retryIn(max(quickDelay, 2*c.snd.Flight().RTT().Smoothed()))
	}
	return true
}

func (a *adoptee) retryIn(d time.Duration) {
	s := a.conn.stack
	a.una = a.conn.snd.Flight().Una()
	s.clock.FireBy(&a.timer, s.clock.Now().Add(d))
}

// Expire implements [clock.Owner]. It sends at once, so that it does not wait behind connections with long queues.
func (a *adoptee) Expire() {
	switch c, flight := a.conn, a.conn.snd.Flight(); {
	case a.phase == resetting && a.tries == resetTries:
		c.fail(syscall.ECONNABORTED)
	case a.phase == resetting:
		a.repeatReset()
	case a.phase == finishing && flight.Outstanding() > 0:
		if mss := c.mss(); flight.Una() == a.una && c.sendRange(a.una, min(flight.Outstanding(), mss), mss) {
			a.tries++
		}
		c.markDue()
	}
}

// intercepts sees each segment first, and reports whether it has dealt with it.
func (a *adoptee) intercepts(g *segment.Segment) bool {
	c, flight := a.conn, a.conn.snd.Flight()
	switch {
	case g.Flags.Has(wire.RST):
		return a.phase == resetting && g.Seq != c.rcv.Next() // a challenge ACK would only get another such reset
	case a.stream != nil || a.phase == flushing:
		c.stack.drops.Add(drop.Unacceptable)
		return true
	case !g.Flags.Has(wire.ACK):
		return a.phase == resetting
	case a.phase == resetting:
		// This may be a challenge (RFC 5961 section 3.2), and says where the peer is in any case.
		c.snd.StartAt(g.Ack)
		a.sendReset()
		return true
	case g.Ack.After(flight.Max()) && !g.Ack.After(flight.Next().Add(c.snd.Unsent())) && c.rcv.InWindow(g):
		flight.AssumeSent(g.Ack)
	}
	// A closed window gives no other sample, and without one its probes would start a second apart.
	if g.Window == 0 && flight.RTT().Smoothed() == 0 && flight.Outstanding() > 0 {
		flight.RTT().Add(c.stack.clock.Now().Since(flight.SentAt()))
	}
	return false
}

func (a *adoptee) discardStream() {
	if a.stream != nil {
		a.stream.Discard()
		a.stream = nil
	}
}

// reset gives up the queue. What the windows allow is sent first, since a kernel would have sent it during Write.
func (a *adoptee) reset() {
	c, s, flight := a.conn, a.conn.stack, a.conn.snd.Flight()
	if a.phase == resetting {
		return
	}
	a.discardStream()
	flight.Congestion().SkipPause()
	c.sendNew()
	at := c.ackSeq()
	a.probeAt = flight.Una() - 1
	c.record.ForgetQueue(s.pool.Arena(), flight.Una())
	c.snd.Release(&s.pool, &s.boards)
	c.snd.StartAt(at)
	c.rcv.CancelAck()
	c.setState(FinWait2) // in that state a connection sends nothing by itself
	c.closeAt, a.phase, a.tries = Never, resetting, 0
	s.clock.Stop(&a.timer)
	a.repeatReset()
}

func (a *adoptee) sendReset() bool {
	return a.conn.send(a.conn.snd.Flight().Una(), wire.RST|wire.ACK, payload{})
}

// probeByte is the byte of a keep-alive probe (RFC 9293 section 3.8.4).
var probeByte = buffer.FixedQueue([]byte{0})

// repeatReset sends a reset and then a probe. A peer that has taken the reset refuses the probe,
// which ends the connection. Any other acknowledges it, and so gives away the number that it wants.
// The probe has a byte that the peer has had already, since Linux limits its answers to empty ones.
func (a *adoptee) repeatReset() {
	c := a.conn
	if !a.sendReset() {
		a.retryIn(0)
		return
	}
	c.send(a.probeAt, wire.ACK, payload{from: probeByte, length: 1, mss: c.mss()})
	a.tries++
	a.retryIn(quickDelay << max(int(a.tries)-quickTries, 0))
}

// end is called when the connection reaches TIME-WAIT or its end.
func (a *adoptee) end() {
	c, s := a.conn, a.conn.stack
	a.discardStream()
	s.clock.Stop(&a.timer)
	c.watcher = nil
	s.adoption.count(a, -1)
	s.ip.Adopted.Count(c.path.Local, -1)
	if s.config.AdoptedEnded != nil {
		s.config.AdoptedEnded(c.LocalAddr(), c.RemoteAddr())
	}
}
