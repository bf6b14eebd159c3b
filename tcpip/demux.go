//go:build ignore

package tcpip

import (
	"net/netip"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

// seq is a place in a byte stream. It wraps, so never compare it with <.
type seq uint32

func (s seq) add(n int) seq     { return s + seq(n) }
func (s seq) since(t seq) int   { return int(int32(s - t)) }
func (s seq) after(t seq) bool  { return s.since(t) > 0 }
func (s seq) before(t seq) bool { return s.since(t) < 0 }

// A segment is a received TCP segment. Its data is the link's memory.
type segment struct {
	seq, ack  seq
	flags     wire.Flags
	window    uint16
	congested bool // a router has marked it
	options   wire.TCPOptions
	data      []byte
}

// end returns the number after the last one that the segment occupies.
func (g *segment) end() seq {
	end := g.seq.add(len(g.data))
	if g.flags.Has(wire.SYN) {
		end++
	}
	if g.flags.Has(wire.FIN) {
		end++
	}
	return end
}

func (g *segment) opens() bool { return g.flags&(wire.SYN|wire.ACK|wire.RST|wire.FIN) == wire.SYN }

func (s *Stack) inputTCP(packet *ipPacket, a *arrival) {
	header, ok := wire.ViewTCP(packet.payload)
	if !ok {
		s.drop(DropMalformed)
		return
	}
	local := netip.AddrPortFrom(packet.dst, header.DstPort())
	flow := flowOf(local, netip.AddrPortFrom(packet.src, header.SrcPort()))
	c := s.find(&flow)
	if c == nil && s.steered(flow, a) {
		return
	}
	if !a.checksumOK(packet, header, header.Checksum()) {
		s.drop(DropChecksum)
		return
	}
	g := segment{
		seq: seq(header.Seq()), ack: seq(header.Ack()), flags: header.Flags(),
		window: header.Window(), options: header.Options(), data: header.Payload(), congested: packet.congested,
	}
	if c != nil {
		if c.mayBePredecessors(&g) && s.handedBack(packet, a) {
			return
		}
		if !g.opens() || !c.yieldsTo(&g) {
			if len(g.data) >= minLeader && a.batched {
				c.inputLeading(&g, packet)
			} else {
				c.input(&g)
			}
			return
		}
		c.finish()
	}

	// RFC 9293 sections 3.10.7.1 and 3.10.7.2.
	if packet.toAdopted {
		s.drop(DropNotForUs)
		return
	}
	listener := lookup(s.listeners, local)
	if listener == nil || !g.opens() {
		if listener != nil && listener.inputCookie(flow, packet, &g, a.looped) || s.handedBack(packet, a) {
			return
		}
		s.drop(DropNoSocket)
		if listener != nil && !g.flags.Has(wire.ACK) {
			return
		}
	}
	p, ok := s.replyPath(packet)
	if a.looped {
		p.hop = nil
	}
	switch {
	case !ok:
	case listener != nil && g.opens():
		listener.inputSYN(flow, p, &g, c)
	default:
		s.refuse(flow, &p, &g)
	}
}

// refuse answers a segment that belongs to no connection with a reset, unless it is one.
func (s *Stack) refuse(flow Flow, p *path, g *segment) {
	if g.flags.Has(wire.RST) || !s.resets.allows(s.now, resetInterval, resetBurst) {
		return
	}
	h := wire.TCPHeader{SrcPort: flow.localPort, DstPort: flow.remotePort, Flags: wire.RST, Seq: uint32(g.ack)}
	if !g.flags.Has(wire.ACK) {
		h.Flags, h.Seq, h.Ack = wire.RST|wire.ACK, 0, uint32(g.end())
	}
	if !s.stageSegment(p, &h, payload{}) {
		s.drop(DropLinkFull)
	}
}

// A payload is the part of a send queue that a segment carries.
type payload struct {
	from           *sendQueue
	offset, length int
	mss            int
	markable       bool // by routers, for ECN
}

// stageSegment reports false if the link is full.
func (s *Stack) stageSegment(p *path, h *wire.TCPHeader, data payload) bool {
	headerLen := h.Len()
	length := headerLen + data.length
	offload := nic.Offload{ChecksumStart: uint16(p.transportStart()), ChecksumOffset: wire.TCPChecksumOffset}
	var tail []byte
	if data.length > data.mss {
		if loan := data.from.borrowedTail(data.offset, data.length); s.gatherer != nil && s.unflushed.keep(loan.Hold) {
			tail = loan.Bytes
		}
		offload.SegmentSize, offload.PayloadStart = uint16(data.mss), offload.ChecksumStart+uint16(headerLen)
	}
	b, offloaded := s.stagePacket(p, wire.ProtoTCP, length, offload, tail, data.markable)
	if b == nil {
		return false
	}
	h.Put(b, wire.PseudoSum(p.local, p.remote, wire.ProtoTCP, length))
	if len(b) > headerLen {
		data.from.read(b[headerLen:], data.offset)
	}
	if !offloaded {
		wire.Finish(b, wire.TCPChecksumOffset)
	}
	return true
}
