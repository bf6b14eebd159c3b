//go:build ignore

package tcpip

import (
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

// maxBurst is the most that a connection sends before the others have their
// turn. With the longest headers it fits one super-frame.
const maxBurst = nic.MaxSuperFrame - nic.HeaderLen - 120

// A sender is the outgoing half of a connection.
type sender struct {
	data  sendQueue
	limit int32

	una seq // the oldest byte that is not acknowledged
	nxt seq // the next to send; it goes back if all from there must be sent again
	max seq // the furthest that nxt has been
	// oldest is the lowest believable ACK: a window behind una, but never before our SYN (CVE-2023-52881).
	oldest seq

	resends uint32 // segments sent again

	windowSeq  seq // the segment that gave window: SND.WL1
	window     int32
	maxWindow  int32
	peerBuffer int32 // a guess: the widest window since waiting for a wider one last failed
	pathMSS    int32 // peerMSS, or less until raiseAt
	trialStart seq   // where full segments were last tried again
	raiseAt    Instant
	peerMSS    uint16
	scale      uint8
	blackHole  uint8 // the size of segment that got past one, or zero

	nagle       bool
	writerWaits bool
	probeDue    bool
	overdue     bool // the timer has run out, so even a small window is worth using
	resent      bool // the frame at sentAt was a retransmission
	limitFixed  bool // by the user
	paceWaits   bool // for the pacer

	backoff    uint8 // doublings of the retransmission timeout
	probes     uint8 // and of the time between window probes
	retries    uint8 // timeouts since the last progress
	unanswered uint8 // window probes since the last ACK
	passed     uint8 // how many multiples of passedUnit una has passed, as far as they earn room
	deadline   Instant
	sentAt     Instant
}

func (s *sender) startAt(iss seq) { s.oldest, s.una, s.nxt, s.max = iss, iss, iss, iss }

func (s *sender) setWindow(g *segment, window int32) {
	s.window, s.windowSeq = window, g.seq
	s.maxWindow, s.peerBuffer = max(s.maxWindow, window), max(s.peerBuffer, window)
}

func (s *sender) outstanding() int { return s.nxt.since(s.una) }

// edge returns the end of the peer's window, and usable how much of it is left.
func (s *sender) edge() seq   { return s.una.add(int(s.window)) }
func (s *sender) usable() int { return int(s.window) - s.outstanding() }

// mss returns the payload of a full segment. It is worked out each time,
// because the link can change (RFC 6691: options come out of it).
func (c *Conn) mss() int {
	mss := min(int(c.snd.pathMSS), c.stack.linkMSS(&c.path))
	if c.stamps.enabled {
		mss -= wire.TimestampLen
	}
	return mss
}

// unsent returns the sequence space from nxt on, a FIN included.
func (c *Conn) unsent() int {
	n := c.snd.data.length - c.snd.outstanding()
	if c.state.Draining() {
		n++
	}
	return n
}

// transmit stages what is due, and reports false if the link was full.
func (c *Conn) transmit() bool {
	if c.state == Closed {
		return true
	}
	if a := c.adoptee(); a != nil && !a.prepareToSend() {
		return true
	}
	ok := c.sendDue()
	if snd := &c.snd; snd.deadline == Never && (snd.nxt != snd.una || ok && c.unsent() > 0) {
		c.startSendTimer()
	}
	c.schedule()
	return ok
}

func (c *Conn) sendDue() bool {
	snd := &c.snd
	if c.state.Opening() {
		if snd.nxt == snd.una && !c.sendSYN() {
			return false
		}
	} else if c.recovery.hasLost() && !c.resendLost() || c.recovery.probe.due && !c.sendProbe() || !c.sendNew() {
		return false
	}
	if snd.probeDue {
		// An old sequence number draws an ACK and risks no data.
		ackDue := c.rcv.ackDue // the peer drops a probe, so it stands for no ACK
		if !c.sendAck(snd.una - 1) {
			return false
		}
		snd.probeDue, c.rcv.ackDue = false, ackDue
	}
	return !c.rcv.ackDue || c.sendAck(c.acceptableSeq())
}

func (c *Conn) sendNew() bool {
	snd := &c.snd
	if c.unsent() <= 0 {
		return true
	}
	c.raiseMSS()
	mss, paced := c.mss(), c.paced()
	if snd.nxt == snd.una && c.stack.now.since(snd.sentAt) > c.rtt.timeout() {
		c.congestion.restart(mss)
	}
	for sent := 0; sent < maxBurst; {
		n := c.nextSpan(mss)
		if n == 0 {
			return true
		}
		if paced && c.pacer.next > c.stack.now {
			snd.paceWaits = true
			c.heldBack()
			return true
		}
		count := 0
		if n == mss && !paced {
			count = c.burstLen(mss, maxBurst-sent)
		}
		if count > 1 {
			if n = c.sendBurst(count, mss); n == 0 {
				return false
			}
		} else if !c.sendNext(n) {
			return false
		}
		if sent += n; paced {
			c.pace(n, mss)
		}
		if snd.outstanding() > mss {
			c.armProbe()
		}
		if c.unsent() == 0 {
			return true
		}
	}
	c.markDue()
	return true
}

// sendNext sends n numbers of sequence space from snd.nxt.
func (c *Conn) sendNext(n int) bool {
	c.recordFlight()
	if !c.sendSpan(c.snd.nxt, n) {
		return false
	}
	c.advance(n)
	return true
}

// recordFlight comes before sending, while snd.sentAt still tells of the flight so far.
func (c *Conn) recordFlight() {
	if snd := &c.snd; c.recovery.sack && snd.nxt != snd.una && (snd.sentAt != c.stack.now || snd.resent) {
		c.scoreboard()
	}
}

// advance moves snd.nxt past n numbers that have gone out.
func (c *Conn) advance(n int) {
	snd, r := &c.snd, &c.recovery
	if r.board != nil {
		r.board.sent(span{run: run{snd.nxt, snd.nxt.add(n)}, sentAt: snd.sentAt, resent: snd.resent})
	} else if snd.nxt == snd.una {
		snd.deadline, snd.probes = Never, 0 // it was timing a shut window
	}
	snd.nxt, snd.overdue = snd.nxt.add(n), false
}

// nextSpan returns how much sequence space to send next in one frame.
func (c *Conn) nextSpan(mss int) int {
	snd := &c.snd
	unsent, usable := c.unsent(), snd.usable()
	if unsent <= 0 || usable <= 0 {
		return 0
	}
	window := c.congestion.cwnd
	room := window - c.inFlight()
	if room <= 0 {
		c.heldBack()
		return 0
	}
	data, frame := snd.data.length-snd.outstanding(), mss
	// CWR belongs on one segment, and not every link that cuts up frames knows that.
	if data > mss && mss >= nic.MinSegmentSize && !c.ecn.announce && c.stack.segments(&c.path) {
		frame = min(room+mss-1, maxBurst, mss*nic.MaxSegments)
		if c.congestion.sawLoss() {
			frame = min(frame, window/4) // a lost frame needs others behind it to be noticed
		}
		if c.paced() {
			frame = min(frame, c.pacedFrame(mss))
		}
		frame = max(frame/mss, 1) * mss
	}
	n := min(data, usable, frame)
	switch {
	case n == data && unsent > data:
		return min(unsent, usable) // with the FIN, if the window has room for it
	case n < data && n >= mss:
		return n - n%mss
	case n >= mss || snd.overdue:
		return n
	case snd.nagle && snd.nxt != snd.una: // RFC 9293 section 3.7.4
		return 0
	case n == data || n >= int(snd.peerBuffer/2): // section 3.8.6.2.1
		return n
	}
	return 0
}

// sendSpan sends n numbers of sequence space from start, the last of which may be the FIN.
func (c *Conn) sendSpan(start seq, n int) bool {
	snd := &c.snd
	data := payload{from: &snd.data, offset: start.since(snd.una), length: n, mss: c.mss()}
	flags := wire.ACK
	if data.offset+n > snd.data.length {
		flags |= wire.FIN
		data.length--
	}
	if data.length > 0 && data.offset+data.length == snd.data.length {
		flags |= wire.PSH
	}
	// Only new data may be marked (RFC 3168 section 6.1.5).
	data.markable = c.ecn.enabled && data.length > 0 && !start.before(snd.max)
	if data.markable && c.ecn.announce {
		flags |= wire.CWR
	}
	if !c.send(start, flags, data) {
		return false
	}
	if flags.Has(wire.CWR) {
		c.ecn.announce = false
	}
	c.noteSent(start, start.add(n))
	c.rcv.noteAnswer(c.stack.now)
	return true
}

func (c *Conn) noteSent(start, end seq) {
	snd, s := &c.snd, c.stack
	if b := c.recovery.board; b != nil {
		b.prr.sent += end.since(start)
	}
	snd.sentAt, snd.resent = s.now, start.before(snd.max)
	if snd.resent {
		c.recovery.undo.noteResent(end.since(start))
		s.stats.Retransmits++
		snd.resends++
		c.rtt.timing = false // Karn's rule (RFC 6298 section 3)
	} else if !c.rtt.timing {
		c.rtt.timing, c.rtt.timedEnd, c.rtt.timedAt = true, end, s.now
	}
	if end.after(snd.max) {
		snd.max = end
	}
}

// acceptableSeq numbers a segment without data so that it is within the peer's window.
func (c *Conn) acceptableSeq() seq {
	if edge := c.snd.edge(); c.snd.max.after(edge) && !c.state.Opening() {
		return edge
	}
	return c.snd.max
}

func (c *Conn) sendAck(at seq) bool { return c.send(at, wire.ACK, payload{}) }

func (c *Conn) send(at seq, flags wire.Flags, data payload) bool {
	var h wire.TCPHeader
	r := &c.rcv
	c.fillHeader(&h, at, flags|c.ecn.echo)
	h.Window = c.window()
	if c.recovery.sack && (len(r.early.all()) > 0 || r.report.duplicate.len() > 0) && !flags.Has(wire.RST) {
		h.SACK = c.sackBlocks(data.length)
	}
	if !c.stack.stageSegment(&c.path, &h, data) {
		return false
	}
	if r.noteAckSent(h.Window); len(h.SACK) > 0 {
		r.report.duplicate = run{}
	}
	return true
}

func (c *Conn) fillHeader(h *wire.TCPHeader, at seq, flags wire.Flags) {
	h.SrcPort, h.DstPort, h.Seq, h.Ack, h.Flags = c.localPort, c.remotePort, uint32(at), uint32(c.rcv.nxt), flags
	if c.stamps.enabled {
		h.HasTimestamp, h.TSVal, h.TSEcr = true, c.stampNow(), c.stamps.recent
	}
}
