package tcpip

import (
	"syscall"
	"time"

	"github.com/duet/duet/internal/finisher/connmem"
	"github.com/duet/duet/nic/wire"
)

const (
	// An adopted connection has no measure of its path, and its peer is waiting. So it repeats
	// one segment up to quickTries times, at least quickDelay apart, beside what its timeouts resend.
	quickDelay = 20 * time.Millisecond
	quickTries = 4
	// resetTries is how often a reset is repeated. After quickTries the pauses double, so the last is over in about a second.
	resetTries = 9
)

// An adoptee is what an adopted connection needs beyond others. It stands in for the user, as the watcher.
//
// The process that had the connection may have sent any part of the queue and the FIN. So
// an ACK of any of that is believed, and a reset goes on until the peer has confirmed it.
type adoptee struct {
	conn    *Conn
	stream  *connmem.Stream // until its queue is loaded
	length  int             // of that queue
	phase   adoptedPhase
	waited  bool // for its neighbour
	tries   uint8
	una     seq // when the timer was set
	probeAt seq // a byte that the peer has acknowledged
	timer   timer
}

type adoptedPhase uint8

const (
	finishing adoptedPhase = iota
	// flushing has yet to send its first flight, which a reset follows.
	flushing
	// resetting has its reset's number in snd.una.
	resetting
)

// Ready implements Watcher.
func (*adoptee) Ready(Events) {}

// adoptee returns nil unless c is adopted.
func (c *Conn) adoptee() *adoptee {
	if !c.orphaned {
		return nil
	}
	a, _ := c.watcher.(*adoptee)
	return a
}

func (a *adoptee) isResetting() bool { return a != nil && a.phase == resetting }

// prepareToSend reports whether the connection may transmit as others do.
func (a *adoptee) prepareToSend() bool {
	c, s := a.conn, a.conn.stack
	if a.stream != nil || a.phase == resetting {
		return false
	}
	s.announceAdopted(c.path.local)
	if hop := s.nextHop(&c.path); !hop.resolved && !a.waited && hop != s.nowhere {
		a.waited = true
		hop.await(c)
		return false
	}
	if a.phase == flushing {
		a.reset()
		return false
	}
	if a.tries < quickTries && !a.timer.running() && c.state.Draining() {
		a.retryIn(max(quickDelay, 2*c.rtt.smoothed))
	}
	return true
}

func (c *Conn) awaitHopAgain() {
	if a := c.adoptee(); a != nil {
		a.waited = false
		c.markDue()
	}
}

func (a *adoptee) retryIn(d time.Duration) {
	s := a.conn.stack
	a.una = a.conn.snd.una
	s.timers.fireBy(&a.timer, s.now.add(d))
}

// expire sends at once, so that it does not wait behind connections with long queues.
func (a *adoptee) expire() {
	c, snd := a.conn, &a.conn.snd
	switch {
	case a.phase == resetting && a.tries == resetTries:
		c.fail(syscall.ECONNABORTED)
	case a.phase == resetting:
		a.repeatReset()
	case a.phase == finishing && snd.outstanding() > 0:
		if snd.una == a.una && c.sendSpan(snd.una, min(snd.outstanding(), c.mss())) {
			a.tries++
		}
		c.markDue()
	}
}

// intercepts sees each segment first, and reports whether it has dealt with it.
func (a *adoptee) intercepts(g *segment) bool {
	c, snd := a.conn, &a.conn.snd
	switch {
	case g.flags.Has(wire.RST):
		if a.phase == resetting && g.seq != c.rcv.nxt {
			return true // a challenge would only draw another
		}
		return false
	case a.stream != nil || a.phase == flushing:
		c.stack.drop(DropUnacceptable)
		return true
	case !g.flags.Has(wire.ACK):
		return a.phase == resetting
	case a.phase == resetting:
		// This may be a challenge (RFC 5961 section 3.2), and says where the peer is in any case.
		snd.startAt(g.ack)
		a.sendReset()
		return true
	case g.ack.after(snd.max) && !g.ack.after(snd.nxt.add(c.unsent())) && c.inWindow(g):
		snd.max, c.rtt.timing = g.ack, false
	}
	// A shut window gives no other sample, and without one its probes would start a second apart.
	if g.window == 0 && c.rtt.smoothed == 0 && snd.outstanding() > 0 {
		c.rtt.add(c.stack.now.since(snd.sentAt))
	}
	return false
}

// reset gives up the queue. What the windows allow is sent first, since a kernel would have sent it during Write.
func (a *adoptee) reset() {
	c, snd := a.conn, &a.conn.snd
	if a.phase == resetting {
		return
	}
	if a.stream != nil {
		a.stream.Discard()
		a.stream = nil
	}
	c.pacer.next = 0
	c.sendNew()
	at := c.acceptableSeq()
	a.probeAt = snd.una - 1
	if c.record != 0 {
		c.forgetQueue()
	}
	snd.data.release(&c.stack.pool)
	c.releaseScoreboard()
	snd.startAt(at)
	// No other state with a peer has so little to do.
	c.setState(FinWait2)
	snd.deadline, snd.paceWaits, c.recovery.alarmAt, c.rcv.ackAt, c.rcv.ackDue, c.closeAt = Never, false, Never, Never, false, Never
	a.phase, a.tries = resetting, 0
	c.stack.timers.stop(&a.timer)
	a.repeatReset()
}

func (a *adoptee) sendReset() bool { return a.conn.send(a.conn.snd.una, wire.RST|wire.ACK, payload{}) }

// probeByte is the byte of a keep-alive probe (RFC 9293 section 3.8.4).
var probeByte = sendQueue{own: buffer{ring: []byte{0}, length: 1, extent: 1}, length: 1}

// repeatReset sends a reset and then a probe. A peer that has taken the reset refuses the probe,
// which ends the connection. Any other acknowledges it, and so gives away the number that it wants.
// The probe has a byte that the peer has had already, since Linux limits its answers to empty ones.
func (a *adoptee) repeatReset() {
	c := a.conn
	if !a.sendReset() {
		a.retryIn(0)
		return
	}
	c.send(a.probeAt, wire.ACK, payload{from: &probeByte, length: 1, mss: c.mss()})
	a.tries++
	a.retryIn(quickDelay << max(int(a.tries)-quickTries, 0))
}

// end is called when the connection reaches TIME-WAIT or its end.
func (a *adoptee) end() {
	c, s := a.conn, a.conn.stack
	if a.stream != nil {
		a.stream.Discard()
		a.stream = nil
	}
	s.timers.stop(&a.timer)
	c.watcher = nil
	s.adoption.tally(a, -1)
	s.countAdopted(c.path.local, -1)
	if s.config.AdoptedEnded != nil {
		s.config.AdoptedEnded(c.LocalAddr(), c.RemoteAddr())
	}
}
