package tcpip

import (
	"net/netip"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/drop"
	"github.com/duet/duet/tcpip/internal/ip"
	"github.com/duet/duet/tcpip/internal/segment"
	"github.com/duet/duet/tcpip/internal/sibling"
)

// inputBatch processes frames from the link or from a sibling.
func (s *Stack) inputBatch(frames []nic.Frame, passed bool) {
	if len(frames) == 0 {
		return
	}
	var p ip.Packet
	for len(frames) > 0 {
		p.Frame, p.Passed, p.Batched = frames[0], passed, true
		joined := 0
		switch {
		case !s.ip.Input(&p):
		case p.Proto == wire.ProtoUDP:
			s.inputUDP(&p)
		default:
			if s.inputTCP(&p); s.coalescer.conn != nil {
				joined = s.coalescer.join(frames[0].Data, frames[1:])
			}
		}
		frames = frames[1+joined:]
	}
	s.siblings.EndBatch()
}

// inputLooped processes the frames that the stack has sent to itself.
func (s *Stack) inputLooped() {
	var p ip.Packet
	for p.Arrival = range s.ip.Loopback.Drain {
		switch {
		case !s.ip.Input(&p):
		case p.Proto == wire.ProtoUDP:
			s.inputUDP(&p)
		default:
			s.inputTCP(&p)
		}
	}
}

// inputTCP hands a segment to its connection, or to a sibling, a listener or the network server.
func (s *Stack) inputTCP(p *ip.Packet) {
	header, ok := wire.ViewTCP(p.Payload)
	if !ok {
		s.drops.Add(drop.Malformed)
		return
	}
	flow := Flow{Local: p.Dst.As16(), Remote: p.Src.As16(), LocalPort: header.DstPort(), RemotePort: header.SrcPort()}
	c := s.conns.find(&flow)
	if c == nil && s.siblings.Steer(flow, &p.Arrival) {
		return
	}
	if !p.ChecksumOK(header, header.Checksum()) {
		s.drops.Add(drop.Checksum)
		return
	}
	g := segment.Segment{
		Seq: segment.Seq(header.Seq()), Ack: segment.Seq(header.Ack()), Flags: header.Flags(),
		Window: header.Window(), Options: header.Options(), Data: header.Payload(), Congested: p.Congested,
	}
	switch {
	case c == nil:
		s.inputUnconnected(p, flow, &g, nil)
	// An ACK of a SYN-ACK that is not ours may be for the port's previous holder, which had the first copy of the SYN.
	case c.listener != nil && g.Flags.Has(wire.ACK) && !c.snd.Flight().AcksNewData(g.Ack) && s.ip.HandBack(p):
	case g.Opens() && c.yieldsTo(&g):
		c.finish()
		s.inputUnconnected(p, flow, &g, c)
	case len(g.Data) >= minCoalesced && p.Batched:
		s.coalescer.input(c, &g, p)
	default:
		c.input(&g)
	}
}

// inputUnconnected takes a segment that belongs to no connection (RFC 9293 sections 3.10.7.1 and
// 3.10.7.2). If the segment has just ended an earlier connection of its flow, that is old.
func (s *Stack) inputUnconnected(p *ip.Packet, flow Flow, g *segment.Segment, old *Conn) {
	if p.ToAdopted {
		s.drops.Add(drop.NotForUs)
		return
	}
	listener := s.listeners.lookup(netip.AddrPortFrom(p.Dst, flow.LocalPort))
	if listener == nil || !g.Opens() {
		if listener != nil && listener.inputCookie(flow, p, g) || s.ip.HandBack(p) {
			return
		}
		s.drops.Add(drop.NoSocket)
		if listener != nil && !g.Flags.Has(wire.ACK) {
			return
		}
	}
	switch path, ok := replyPath(&s.ip, p); {
	case !ok:
	case listener != nil && g.Opens():
		listener.inputSYN(flow, path, g, old)
	default:
		s.resets.refuse(flow, &path, g)
	}
}

// replyPath returns the way back to the sender of a segment. If that is this stack, the answer stays in it even on a shared address.
func replyPath(l *ip.Layer, p *ip.Packet) (ip.Path, bool) {
	path, ok := l.ReplyPath(p)
	if p.Looped {
		path.Loop()
	}
	return path, ok
}

// onError tells the socket that sent a packet what became of it.
func (s *Stack) onError(sent ip.Quote, e ip.Error, a sibling.Arrival) {
	switch sent.Proto {
	case wire.ProtoTCP:
		flow := sibling.FlowOf(sent.Local, sent.Remote)
		if c := s.conns.find(&flow); c != nil {
			c.onError(segment.Seq(sent.Seq), e)
		} else {
			s.siblings.PassByFlow(flow, &a)
		}
	case wire.ProtoUDP:
		switch u := s.udp.lookup(sent.Local); {
		case s.siblings.PassByPort(sent.Local.Port(), &a) || u == nil || !u.hearsFrom(sent.Remote):
		case e.MTU != 0:
			s.ip.LowerPathMTU(sent.Remote.Addr(), e.MTU)
		case u.remote.IsValid() && e.Hard:
			u.receiver.Refused(e.Errno)
		}
	}
}
