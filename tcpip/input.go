package tcpip

import (
	"syscall"
	"time"

	"github.com/duet/duet/nic/wire"
)

// challengeInterval limits the ACKs that unacceptable segments draw. It
// is per connection: a shared limit would tell an attacker of other
// connections (RFC 5961 section 7; CVE-2016-5696).
const challengeInterval = 500 * time.Millisecond

// input follows RFC 9293 section 3.10.7.4, with the checks of RFC 5961.
func (c *Conn) input(g *segment) {
	if a := c.adoptee(); a != nil && a.intercepts(g) {
		return
	}
	if c.state == SynSent {
		c.inputSynSent(g)
		return
	}
	if c.state == SynReceived && g.flags.Has(wire.SYN) && !g.flags.Has(wire.RST) && g.seq+1 == c.rcv.nxt {
		if !g.flags.Has(wire.ACK) {
			c.inputRepeatedSYN(g)
			return
		}
		// The SYN-ACK of a simultaneous open: only its ACK is news.
		g.seq, g.flags, g.window = g.seq+1, g.flags&^wire.SYN, g.window>>c.snd.scale
		c.ackSoon()
	}
	switch {
	case g.flags.Has(wire.RST):
		c.inputReset(g)
		return
	case g.flags.Has(wire.SYN) || c.stamps.stale(g, c.stack.now) || !c.inWindow(g):
		if c.breaksDeadlock(g) {
			c.inputAck(g)
		}
		c.challenge(g)
		return
	case !g.flags.Has(wire.ACK):
		c.stack.drop(DropUnacceptable)
		return
	case c.state == SynReceived:
		if !c.finishPassiveOpen(g) {
			return
		}
	case g.ack.after(c.snd.max) || g.ack.before(c.snd.oldest): // RFC 5961 section 5.2
		c.challengeSparingly()
		return
	}
	c.heardFromPeer()
	c.stamps.record(g, c.rcv.acked, c.stack.now)
	if c.ecn.enabled {
		c.inputECN(g)
	}
	c.inputAck(g)
	if c.state != Closed && g.end() != g.seq {
		c.inputData(g)
	}
}

// inWindow is as lenient as Linux: a segment that only touches the window
// passes, so that its ACK counts even while the window is shut.
func (c *Conn) inWindow(g *segment) bool {
	return !g.end().before(c.rcv.nxt) && !g.seq.after(c.rcv.nxt.add(c.rcv.offered()))
}

// breaksDeadlock reports whether g's ACK counts although g lies before the window.
// An end whose peer has taken its window back numbers ACKs at the new edge, and the peer may
// have kept data beyond that. If both ends are in that state, neither would hear the other again.
func (c *Conn) breaksDeadlock(g *segment) bool {
	behind := c.rcv.nxt.since(g.seq)
	return c.acceptableSeq() != c.snd.max && g.flags&(wire.SYN|wire.ACK) == wire.ACK && !c.stamps.stale(g, c.stack.now) &&
		behind > 0 && behind <= int(c.rcv.ceiling) && g.ack.after(c.snd.una) && !g.ack.after(c.snd.max)
}

// inputReset follows RFC 5961 section 3.2.
func (c *Conn) inputReset(g *segment) {
	// Some stacks number a reset that follows their FIN as they did the FIN.
	if g.seq != c.rcv.nxt && (!c.rcv.finished || g.seq+1 != c.rcv.nxt) {
		g.data = nil
		if c.inWindow(g) {
			c.challenge(g)
		} else {
			c.stack.drop(DropUnacceptable)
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

// challenge drops a segment and tells the peer where we are. Data is always
// answered: its sender may have missed an ACK.
func (c *Conn) challenge(g *segment) {
	if g.end() == g.seq || g.flags.Has(wire.SYN|wire.RST) {
		c.challengeSparingly()
		return
	}
	c.stack.drop(DropUnacceptable)
	c.ackRepeat(!c.state.Opening() && c.noteDuplicate(g))
}

func (c *Conn) challengeSparingly() {
	if c.stack.drop(DropUnacceptable); c.stack.now >= c.rcv.quietUntil {
		c.rcv.quietUntil = c.stack.now.add(challengeInterval)
		c.ackSoon()
	}
}

func (c *Conn) inputAck(g *segment) {
	snd := &c.snd
	acked := g.ack.since(snd.una)
	if acked < 0 {
		return
	}
	window := int32(g.window) << snd.scale
	duplicate := acked == 0 && snd.nxt != snd.una && g.end() == g.seq && window == snd.window // RFC 5681 section 2
	if acked > 0 || c.rcv.squeezed || g.seq.after(snd.windowSeq) || g.seq == snd.windowSeq && (window > snd.window || window == 0) {
		snd.setWindow(g, window)
	}
	snd.unanswered = 0
	if c.recovery.sack && acked < snd.outstanding() && (acked > 0 || len(g.options.SACK) > 0) {
		c.scoreboard()
	}
	switch {
	case acked > 0:
		c.onAcked(g, acked)
	case !c.recovery.sack:
		if duplicate {
			c.newRenoDuplicate()
		}
	case len(g.options.SACK) > 0 || c.recovery.probe.unjudged:
		c.rackAck(g, 0)
		c.schedule()
	}
	// What lies beyond a shrunk window was dropped, and goes again when it opens (RFC 9293 section 3.8.6).
	if edge := snd.edge(); snd.nxt.after(edge) {
		c.rewind(edge)
	}
	if c.unsent() > 0 || duplicate || c.recovery.hasLost() {
		c.markDue()
	}
}

func (c *Conn) onAcked(g *segment, acked int) {
	snd, s := &c.snd, c.stack
	finAcked := acked > snd.data.length
	hadLoans, dropped := snd.data.loans != nil, min(acked, snd.data.length)
	snd.data.discard(&s.pool, dropped)
	c.recordAcked(snd.una.add(dropped), hadLoans)
	snd.notePassed(acked)
	snd.una = g.ack
	if old := snd.una.add(-int(snd.maxWindow)); old.after(snd.oldest) {
		snd.oldest = old
	}
	if snd.nxt.before(snd.una) {
		snd.nxt = snd.una
	}
	r := &c.recovery
	if r.board == nil || snd.backoff > 0 {
		c.sampleRTT(g)
	}
	snd.retries, c.softErr, r.probe.spent, r.probe.due, r.alarmAt = 0, 0, false, false, Never
	snd.deadline = Never
	if snd.nxt != snd.una { // RFC 6298 sections 5.2 and 5.3
		c.startSendTimer()
	}
	switch {
	case !r.sack:
		c.newRenoAck(g, acked)
	case r.board != nil || r.episode != noEpisode || c.congestion.limited || r.probe.unjudged || len(g.options.SACK) > 0:
		c.rackAck(g, acked)
	}
	c.schedule()
	if hop := c.path.hop; hop != nil {
		hop.confirmed = s.now
	}
	if snd.writerWaits {
		c.tuneSendQueue()
		c.wakeWriter()
	}
	if finAcked {
		c.onFinAcked()
	}
}

// wakeWriter waits until a third of the queue is free, so that a writer fills it in large steps.
func (c *Conn) wakeWriter() {
	if snd, limit := &c.snd, c.sendLimit(); snd.writerWaits && snd.data.length <= limit-limit/3 {
		snd.writerWaits = false
		c.notify(Writable)
	}
}

// onTrouble takes an ICMP error about the segment that began at sent. Only a
// handshake gives up at once (RFC 5927 sections 4.1 and 5.2; RFC 5461 section 4.1).
func (c *Conn) onTrouble(sent seq, t trouble) {
	switch {
	case sent.before(c.snd.una) || !sent.before(c.snd.max):
		c.stack.drop(DropUnacceptable)
	case t.mtu != 0:
		c.onTooBig(t.mtu)
	case c.state.Opening() && (c.listener == nil || t.err != syscall.EHOSTUNREACH): // a client may have finished its part
		c.fail(t.err)
	default:
		c.softErr = errno(t.err)
	}
}
