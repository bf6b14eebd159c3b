package tcpip

import (
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/buffer"
	"github.com/duet/duet/tcpip/internal/ip"
	"github.com/duet/duet/tcpip/internal/segment"
	"github.com/duet/duet/tcpip/internal/sender"
)

// transmit stages what is due, and reports false if the link was full.
func (c *Conn) transmit() bool {
	if c.state == Closed {
		return true
	}
	if a := c.adoptee(); a != nil && !a.prepareToSend() {
		return true
	}
	if c.hasOptions {
		c.stack.ip.SetMarks(c.options().marks)
	}
	snd, flight := &c.snd, c.snd.Flight()
	var ok bool
	if c.state.Opening() {
		ok = flight.Outstanding() != 0 || c.sendSYN()
	} else {
		ok = (!flight.HasLost() || c.resendLost()) && (!flight.ProbeDue() || c.sendTailProbe()) && c.sendNew()
	}
	ok = ok && (!snd.ProbeDue() || c.sendWindowProbe()) && (!c.rcv.AckDue() || c.send(c.ackSeq(), wire.ACK, payload{}))
	if c.hasOptions {
		c.stack.ip.SetMarks(Marks{})
	}
	if flight.TimeoutAt() == Never && (flight.Outstanding() != 0 || ok && snd.Unsent() > 0) {
		flight.StartTimer(c.stack.clock.Now())
	}
	c.schedule()
	return ok
}

// sendNew sends the new data that the windows and the pace allow. Like the other send methods, it reports false if the link was full.
func (c *Conn) sendNew() bool {
	s, snd := c.stack, &c.snd
	if snd.Unsent() <= 0 {
		return true
	}
	now := s.clock.Now()
	if snd.MayRaiseMSS(now) {
		snd.RaiseMSS(c.sizes())
	}
	mss := c.mss()
	snd.BeforeFlight(mss, now)
	for sent := 0; sent < sender.MaxBurst; {
		n := snd.NextSpan(mss, snd.Unsent() > mss && s.ip.CanSegment(&c.path), now)
		if n == 0 {
			return true
		}
		count := 0
		if n == mss {
			count = snd.BurstLen(mss, sender.MaxBurst-sent)
		}
		if count > 1 && s.ip.CanBurst(&c.path) {
			if n = c.sendBurst(count, mss); n == 0 {
				return false
			}
		} else if !c.sendNext(n, mss) {
			return false
		}
		sent += n
		if snd.AfterSpan(n, mss, now); snd.Unsent() == 0 {
			return true
		}
	}
	c.markDue()
	return true
}

// sendNext sends the next n numbers of new sequence space in one frame.
func (c *Conn) sendNext(n, mss int) bool {
	flight := c.snd.Flight()
	flight.BeforeNewData(c.stack.clock.Now(), &c.stack.boards)
	if !c.sendRange(flight.Next(), n, mss) {
		return false
	}
	c.snd.Advance(n)
	return true
}

func (c *Conn) resendLost() bool {
	flight, mss, cursor := c.snd.Flight(), c.mss(), 0
	for {
		lost, ok := flight.NextLost(&cursor, mss)
		if !ok {
			return true
		}
		if !c.sendRange(lost.Start, lost.Len(), mss) {
			return false
		}
		flight.OnResent(lost, c.stack.clock.Now())
	}
}

// sendTailProbe sends new data if it can, and otherwise the last segment again (RFC 8985 section 7.3).
func (c *Conn) sendTailProbe() bool {
	flight, mss := c.snd.Flight(), c.mss()
	var resent segment.Range
	switch n := c.snd.NewDataProbe(mss); {
	case flight.Outstanding() == 0:
	case n > 0:
		if !c.sendNext(n, mss) {
			return false
		}
	default:
		if resent = flight.ProbeRange(mss, &c.stack.boards); !c.sendRange(resent.Start, resent.Len(), mss) {
			return false
		}
	}
	flight.OnProbeSent(resent, c.stack.clock.Now())
	return true
}

// sendWindowProbe sends an old sequence number, which gets an ACK from the peer and risks no data. Keep-alive uses it too.
func (c *Conn) sendWindowProbe() bool {
	ackDue := c.rcv.AckDue()
	if !c.send(c.snd.Flight().Una()-1, wire.ACK, payload{}) {
		return false
	}
	if c.snd.SetProbeDue(false); ackDue {
		c.rcv.RequestAck() // the peer drops a probe, so it does not count as an ACK
	}
	return true
}

// sendRange sends n numbers of sequence space from start, the last of which may be the FIN.
func (c *Conn) sendRange(start segment.Seq, n, mss int) bool {
	offset, length, flags, ecnCapable := c.snd.Describe(start, n)
	if !c.send(start, flags, payload{from: c.snd.Queue(), offset: offset, length: length, mss: mss, ecnCapable: ecnCapable}) {
		return false
	}
	flight, now := c.snd.Flight(), c.stack.clock.Now()
	if flags.Has(wire.CWR) {
		flight.OnCWRSent()
	}
	if flight.OnSent(segment.Range{Start: start, End: start.Add(n)}, now) {
		c.stack.stats.Retransmits++
	}
	c.rcv.OnDataSent(now)
	return true
}

// ackSeq numbers a segment without data so that the peer accepts it.
func (c *Conn) ackSeq() segment.Seq {
	if c.state.Opening() {
		return c.snd.Flight().Max()
	}
	return c.snd.SeqInWindow()
}

// send stages one frame, with the receiver's current acknowledgement and window.
func (c *Conn) send(at segment.Seq, flags wire.Flags, data payload) bool {
	var h wire.TCPHeader
	s, r, mss := c.stack, &c.rcv, data.mss
	if mss == 0 {
		mss = c.mss()
	}
	c.fillHeader(&h, at, flags|r.Echo())
	h.Window = r.Window(&s.pool, mss)
	if r.HasSACK() && !flags.Has(wire.RST) {
		// Only the blocks that fit beside the data are sent, so a full segment has none. What they report is acknowledged at once anyway.
		most := wire.MaxSACKBlocks
		if c.stamps.Enabled() {
			most--
		}
		h.SACK = r.AppendSACK(s.sackOption[:0], min(most, (mss-data.length-wire.SACKOverhead)/wire.SACKBlockLen))
	}
	if !s.stageSegment(&c.path, &h, data) {
		return false
	}
	if r.OnAckSent(h.Window); len(h.SACK) > 0 {
		r.OnSACKSent()
	}
	return true
}

func (c *Conn) fillHeader(h *wire.TCPHeader, at segment.Seq, flags wire.Flags) {
	h.SrcPort, h.DstPort, h.Seq, h.Ack, h.Flags = c.localPort, c.remotePort, uint32(at), uint32(c.rcv.Next()), flags
	if c.stamps.Enabled() {
		h.HasTimestamp, h.TSVal, h.TSEcr = true, c.stamps.Value(c.stack.clock.Now()), c.stamps.Recent()
	}
}

// A payload is the part of a send queue that a frame carries. The zero value is no data.
type payload struct {
	from           *buffer.SendQueue
	offset, length int
	mss            int
	ecnCapable     bool // routers may mark it
}

// stageSegment writes a segment into a frame of the link, and reports false if the link is full.
func (s *Stack) stageSegment(path *ip.Path, h *wire.TCPHeader, data payload) bool {
	headerLen := h.Len()
	length := headerLen + data.length
	offload := nic.Offload{ChecksumStart: uint16(path.TransportStart()), ChecksumOffset: wire.TCPChecksumOffset}
	var tail []byte
	if data.length > data.mss {
		if s.ip.Link.Gathers() {
			if piece := data.from.Tail(&s.pool, data.offset, data.length); s.unflushed.keep(piece.Hold) {
				tail = piece.Bytes
			}
		}
		offload.SegmentSize, offload.PayloadStart = uint16(data.mss), offload.ChecksumStart+uint16(headerLen)
	}
	b, offloaded := s.ip.Stage(path, wire.ProtoTCP, length, offload, tail, data.ecnCapable)
	if b == nil {
		return false
	}
	h.Put(b, wire.PseudoSum(path.Local, path.Remote, wire.ProtoTCP, length))
	if len(b) > headerLen {
		data.from.Read(b[headerLen:], data.offset)
	}
	if !offloaded {
		wire.Finish(b, wire.TCPChecksumOffset)
	}
	return true
}
