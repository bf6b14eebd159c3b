package tcpip

import (
	"syscall"

	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/drop"
	"github.com/duet/duet/tcpip/internal/ip"
	"github.com/duet/duet/tcpip/internal/receiver"
	"github.com/duet/duet/tcpip/internal/segment"
)

// input takes a segment of the connection. It follows RFC 9293 section 3.10.7.4, with the checks of RFC 5961.
func (c *Conn) input(g *segment.Segment) {
	if a := c.adoptee(); a != nil && a.intercepts(g) {
		return
	}
	if c.state.Opening() && !c.inputOpening(g) {
		return
	}
	now := c.stack.clock.Now()
	switch {
	case g.Flags.Has(wire.RST):
		c.inputReset(g)
		return
	case g.Flags.Has(wire.SYN) || c.stamps.Stale(g, now) || !c.rcv.InWindow(g):
		if c.breaksDeadlock(g) {
			c.inputAck(g, c.mss())
		}
		c.reject(g)
		return
	case !g.Flags.Has(wire.ACK):
		c.stack.drops.Add(drop.Unacceptable)
		return
	case c.state == SynReceived:
		if !c.finishPassiveOpen(g) {
			return
		}
	case !c.snd.AckPlausible(g.Ack):
		c.challenge()
		return
	}
	if c.keepAlive.onHeard(now) {
		c.schedule()
	}
	c.stamps.Record(g, c.rcv.LastAck(), now)
	mss := c.mss()
	if flight := c.snd.Flight(); flight.ECN() {
		if c.rcv.OnECN(g) {
			c.ackSoon()
		}
		flight.OnECNFeedback(g, mss)
	}
	c.inputAck(g, mss)
	if c.state != Closed && !g.Empty() {
		c.inputData(g, mss)
	}
}

// breaksDeadlock reports whether g's ACK counts although g lies before the window.
// An end whose peer has shrunk its window numbers its ACKs at the new edge, and the peer may
// have kept data beyond that. If both ends are in that state, neither would hear the other again.
func (c *Conn) breaksDeadlock(g *segment.Segment) bool {
	flight := c.snd.Flight()
	return c.ackSeq() != flight.Max() && g.Flags&(wire.SYN|wire.ACK) == wire.ACK && !c.stamps.Stale(g, c.stack.clock.Now()) &&
		c.rcv.JustBehind(g.Seq) && flight.AcksNewData(g.Ack)
}

// inputReset follows RFC 5961 section 3.2.
func (c *Conn) inputReset(g *segment.Segment) {
	// Some stacks number a reset that follows their FIN as they did the FIN.
	if g.Seq != c.rcv.Next() && g.Seq != c.rcv.DataEnd() {
		g.Data = nil
		if c.rcv.InWindow(g) {
			c.challenge()
		} else {
			c.stack.drops.Add(drop.Unacceptable)
		}
		return
	}
	switch c.state {
	case SynReceived:
		c.fail(syscall.ECONNREFUSED)
	case CloseWait:
		c.fail(syscall.EPIPE)
	case TimeWait:
		c.finish()
	default:
		c.fail(syscall.ECONNRESET)
	}
}

// reject drops an unacceptable segment, and tells the peer where we are. Data is
// always answered, because its sender may have missed an ACK.
func (c *Conn) reject(g *segment.Segment) {
	if g.Empty() || g.Flags.Has(wire.SYN) {
		c.challenge()
		return
	}
	c.stack.drops.Add(drop.Unacceptable)
	if !c.state.Opening() && c.rcv.NoteDuplicate(g) {
		c.ackNow()
	} else {
		c.ackSoon()
	}
}

// challenge counts a drop and sends an ACK, unless it has done so lately (RFC 5961 section 7).
func (c *Conn) challenge() {
	if c.stack.drops.Add(drop.Unacceptable); c.rcv.AllowChallenge(c.stack.clock.Now()) {
		c.ackSoon()
	}
}

// inputAck takes a segment's acknowledgement and window.
func (c *Conn) inputAck(g *segment.Segment, mss int) {
	s, snd, flight := c.stack, &c.snd, c.snd.Flight()
	una, queued, hadBlobs := flight.Una(), snd.Queue().Len(), snd.Queue().HasBlobs()
	acked := g.Ack.Since(una)
	if acked < 0 {
		return
	}
	// While our window is shrunk, the peer numbers its ACKs before data that it has already sent.
	outcome := snd.OnAck(g, c.rcv.WindowShrunk(), &s.pool, c.env(mss))
	if c.stamps.TakeJump() {
		c.record.SetStampOffset(s.pool.Arena(), c.stamps.Offset(s.clock.Now()))
	}
	if outcome.TimersChanged {
		c.schedule()
	}
	if acked > 0 {
		c.record.OnAcked(&s.pool, snd.Queue(), una.Add(min(acked, queued)), hadBlobs)
		c.path.Confirm(s.clock.Now())
		c.softErr = 0
		if snd.WriterWaits() {
			if snd.Tune(&s.pool); snd.ReleaseWriter(&s.pool) {
				c.notify(Writable)
			}
		}
		if acked > queued {
			c.onFINAcked()
		}
	}
	if edge, beyond := snd.BeyondWindow(); beyond {
		flight.Rewind(edge, &s.boards)
	}
	if snd.Unsent() > 0 || outcome.MaySend || flight.HasLost() {
		c.markDue()
	}
}

// inputData takes the data and FIN of an acceptable segment.
func (c *Conn) inputData(g *segment.Segment, mss int) {
	s, r := c.stack, &c.rcv
	got := r.Input(g, c.orphaned, &s.pool, &s.drops, s.clock.Now())
	if got.Trimmed {
		c.ackSoon()
	}
	switch got.Kind {
	case receiver.Unwanted: // RFC 1122 section 4.2.2.13
		c.Abort()
	case receiver.OutOfOrder:
		c.ackNow()
	case receiver.Old:
		if got.Duplicate {
			c.ackNow()
		} else {
			c.ackSoon()
		}
		if c.state == TimeWait && g.Flags.Has(wire.FIN) {
			c.enterTimeWait()
		}
	case receiver.InOrder, receiver.Last:
		if r.TuneDue() {
			r.Tune(&s.pool, c.snd.Flight().RTT(), s.clock.Now())
		}
		if got.Kind == receiver.Last {
			c.onFIN()
		}
		c.notify(Readable)
		c.acknowledge(got.FillsHole || got.Duplicate, mss)
	}
}

// acknowledge records data that has arrived in order, and then arranges for its ACK.
func (c *Conn) acknowledge(repair bool, mss int) {
	s, r := c.stack, &c.rcv
	c.record.OnReceived(s.pool.Arena(), r.DataEnd(), r.Buffered() > 0, r.Finished())
	switch r.PlanAck(repair, mss, s.clock.Now()) {
	case receiver.Now:
		c.ackNow()
	case receiver.Soon:
		c.ackSoon()
	case receiver.Delayed:
		c.schedule()
	}
}

// ackSoon sends an ACK at the end of this turn, on data if there is any.
func (c *Conn) ackSoon() {
	c.rcv.RequestAck()
	c.markDue()
}

func (c *Conn) ackNow() {
	if !c.send(c.ackSeq(), wire.ACK, payload{}) {
		c.ackSoon()
	}
}

// onError takes an ICMP error about the segment that began at sent. Only a
// handshake gives up at once (RFC 5927 sections 4.1 and 5.2; RFC 5461 section 4.1).
func (c *Conn) onError(sent segment.Seq, e ip.Error) {
	switch s, flight := c.stack, c.snd.Flight(); {
	case sent.Before(flight.Una()) || !sent.Before(flight.Max()):
		s.drops.Add(drop.Unacceptable)
	case e.MTU != 0: // RFC 1191 section 6.4
		if !c.state.Opening() && c.snd.LowerMSS(e.MTU-c.path.HeaderLen()-wire.TCPLen, c.sizes(), s.clock.Now()) {
			flight.Rewind(flight.Una(), &s.boards)
			c.markDue()
		}
	// A listener's handshake outlasts an unreachable host, because the client may already count the connection as open.
	case c.state.Opening() && (c.listener == nil || e.Errno != syscall.EHOSTUNREACH):
		c.fail(e.Errno)
	default:
		c.softErr = errno(e.Errno)
	}
}
