//go:build ignore

package receiver

import (
	"time"

	"github.com/duet/duet/nic/wire"
)

const (
	ackDelay = 40 * time.Millisecond
	// eagerSegments is for how many segments after a loss every second one is
	// acknowledged at once. Otherwise a batch gets one ACK, and a sender whose
	// window is down to a batch would time out whenever that ACK was lost.
	eagerSegments = 256
)

// A receiver is the incoming half of a connection.
type receiver struct {
	data   buffer
	early  *reassembly // nil while there is no hole
	report sackReport
	limit  int32
	// ceiling is how far rounding may push the window beyond limit.
	ceiling     int32
	read        int32 // by the program, as far as that earns room
	readerWaits bool  // the last Read found nothing

	nxt   seq // the next byte in order
	edge  seq // the furthest that any window has reached
	acked seq // what our last ACK said

	tunedTo seq // nxt at tunedAt
	tunedAt Instant

	scale       uint8
	limitFixed  bool // by the user
	finished    bool // the FIN has come, and all before it
	squeezed    bool // memory ran out, so the window on offer is taken back
	ackDue      bool
	interactive bool // the application answers quickly, so an ACK may wait for it
	eager       uint16
	ackAt       Instant
	dataAt      Instant // when data last came
	quietUntil  Instant // no challenge ACK before this
}

func (r *receiver) offered() int { return max(r.edge.since(r.nxt), 0) }

// setLimit leaves the ceiling high enough for a window that is already on offer.
func (r *receiver) setLimit(limit int) {
	r.limit, r.ceiling = int32(limit), int32(max(2*limit, min(int(r.ceiling), 2*(r.data.length+r.offered()))))
}

// inputData takes the data and FIN of an acceptable segment.
func (c *Conn) inputData(g *segment) {
	r := &c.rcv
	if r.finished && !g.seq.before(r.nxt) {
		c.stack.drop(DropUnacceptable) // nothing follows a FIN (RFC 9293 section 3.10.7.4, the seventh step)
		return
	}
	mends := !r.early.empty()
	repeats := (g.seq != r.nxt || mends) && c.noteDuplicate(g)
	if r.finished || !g.end().after(r.nxt) {
		c.stack.drop(DropUnacceptable)
		c.ackRepeat(repeats)
		if c.state == TimeWait && g.flags.Has(wire.FIN) {
			c.enterTimeWait()
		}
		return
	}
	start, data, fin := g.seq, g.data, g.flags.Has(wire.FIN)
	if old := r.nxt.since(start); old > 0 {
		start, data = r.nxt, data[old:]
	}
	if c.orphaned && len(data) > 0 { // nobody will read it (RFC 1122 section 4.2.2.13)
		c.Abort()
		return
	}
	gap := start.since(r.nxt)
	if room := r.offered() - gap; len(data) > room {
		if data, fin = data[:room], false; room == 0 {
			c.stack.drop(DropUnacceptable)
		}
		c.ackSoon()
	}
	if gap > 0 {
		c.keepEarly(start, data, fin)
		r.eager = eagerSegments
		c.ackNow() // the sender counts these (RFC 5681 section 4.2)
		return
	}

	if r.data.length+len(data) > max(len(r.data.ring), minShare) {
		data, fin = c.affordable(data, fin)
	}
	if len(data) > 0 {
		c.store(data)
	}
	end := start.add(len(data))
	if mends && !fin {
		end, fin = r.joinEarly(end)
	}
	r.data.length += end.since(r.nxt)
	r.nxt, r.dataAt = end, c.stack.now
	if end.since(r.tunedTo) >= int(r.limit/4) {
		c.tuneWindow()
	}
	if fin {
		c.onFin()
	} else if end == start {
		return
	}
	c.notify(Readable)
	c.planAck(mends || repeats)
}

// planAck decides when data in order is acknowledged (RFC 9293 section 3.8.6.3).
func (c *Conn) planAck(mended bool) {
	c.recordReceived()
	r := &c.rcv
	twoSegments := r.nxt.since(r.acked) > c.mss()
	switch {
	case mended || r.eager > 0 && twoSegments:
		c.ackNow()
	case twoSegments || !r.interactive || r.finished:
		c.ackSoon()
	case r.ackAt == Never:
		r.ackAt = c.stack.now.add(ackDelay)
		c.schedule()
	}
	if r.eager > 0 {
		r.eager--
	}
}

// ackSoon sends an ACK at the end of this turn, on data if there is any.
func (c *Conn) ackSoon() {
	c.rcv.ackDue = true
	c.markDue()
}

func (c *Conn) ackNow() {
	if !c.sendAck(c.acceptableSeq()) {
		c.ackSoon()
	}
}

// ackRepeat answers a segment with nothing new. An ACK has room for only one D-SACK, so that cannot wait.
func (c *Conn) ackRepeat(reported bool) {
	if reported {
		c.ackNow()
	} else {
		c.ackSoon()
	}
}

func (c *Conn) onAckDelayed() {
	c.rcv.interactive, c.rcv.ackAt = false, Never
	c.ackSoon()
}

// widerWindow returns the window that the free room allows, if that is enough
// of a gain to offer (RFC 9293 section 3.8.6.2.2).
func (c *Conn) widerWindow() (int, bool) {
	r := &c.rcv
	limit := c.receiveLimit()
	free := min(limit-r.data.length, 0xffff<<r.scale) >> r.scale << r.scale
	return free, free >= r.offered()+min(c.mss(), limit/2)
}

// offerFreedRoom sends a window update if the window would at least double.
func (c *Conn) offerFreedRoom() {
	if c.receiveLimit() < 2*c.rcv.offered() || c.Ended() || c.state.Opening() {
		return
	}
	if window, wider := c.widerWindow(); wider && window >= 2*c.rcv.offered() {
		c.ackSoon()
	}
}

// window returns the window field for the next segment.
func (c *Conn) window() uint16 {
	r := &c.rcv
	if r.squeezed {
		return c.squeezedWindow()
	}
	// Without SACK, a duplicate ACK counts only if its window is the same.
	duplicate := !r.early.empty() && r.acked == r.nxt && !c.recovery.sack
	if window, wider := c.widerWindow(); wider && !duplicate {
		return uint16(window >> r.scale)
	}
	// Round up, so that the edge does not move left. Tiny segments could push
	// it right for ever that way, so at the ceiling round down. What was
	// offered is accepted all the same (RFC 7323 section 2.4).
	window := r.offered()
	if r.data.length < int(r.ceiling) {
		window += 1<<r.scale - 1
	}
	return uint16(min(window>>r.scale, 0xffff))
}

// noteAnswer is called when data goes out.
func (r *receiver) noteAnswer(now Instant) {
	if now.since(r.dataAt) < ackDelay && r.dataAt != 0 {
		r.interactive = true
	}
}

// noteAckSent is called for each segment that has gone out with the given window.
func (r *receiver) noteAckSent(window uint16) {
	r.acked, r.ackDue, r.ackAt = r.nxt, false, Never
	if edge := r.nxt.add(int(window) << r.scale); edge.after(r.edge) {
		r.edge = edge
	}
}
