package tcpip

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"math"
	"net/netip"
	"syscall"
	"time"

	"github.com/duet/duet/internal/finisher/connmem"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/drop"
	"github.com/duet/duet/tcpip/internal/record"
	"github.com/duet/duet/tcpip/internal/segment"
	"github.com/duet/duet/tcpip/internal/sibling"
)

const (
	maxWindowScale = 14 // RFC 7323 section 2.3
	// staleRetry is how soon a SYN is repeated after we have reset the peer's old connection.
	staleRetry = 10 * time.Millisecond
)

// Dial starts an active open from an ephemeral port. The connection is
// Writable once that has succeeded or failed.
func (s *Stack) Dial(remote netip.AddrPort) (*Conn, error) {
	return s.DialFrom(netip.AddrPort{}, remote)
}

// DialFrom is Dial from a chosen address, a chosen port, or both. A chosen port may also be a listener's.
func (s *Stack) DialFrom(from, remote netip.AddrPort) (*Conn, error) {
	path, err := s.ip.Route(from.Addr(), remote.Addr())
	if err != nil {
		return nil, err
	}
	if s.ip.Addrs.Owns(remote.Addr()) && s.listeners.lookup(remote) != nil {
		path.Loop() // even on a shared address, this port is our own
	}
	if s.conns.full() {
		return nil, syscall.ENOBUFS
	}
	var flow Flow
	var old *Conn
	take := func(port uint16) bool {
		local := netip.AddrPortFrom(path.Local, port)
		if local == remote || from.Port() == 0 && s.listeners.lookup(local) != nil {
			return false
		}
		flow = sibling.FlowOf(local, remote)
		if old = s.conns.find(&flow); old != nil {
			if !old.reusable() {
				return false
			}
			old.finish()
		}
		return s.claim(flow)
	}
	if from.Port() != 0 {
		if !take(from.Port()) {
			return nil, syscall.EADDRNOTAVAIL
		}
	} else if _, ok := s.ports.pickForDial(&path, remote, take); !ok {
		return nil, s.ports.exhausted(syscall.EADDRNOTAVAIL)
	}
	c := s.newConn(flow, path, SynSent)
	startAfter(c, old)
	return c, nil
}

// claim reports whether a new connection may have a flow, and if so tells the siblings.
func (s *Stack) claim(flow Flow) bool { return s.conns.free(flow) && s.siblings.Claim(flow) }

// initialNumbers returns the initial sequence number of RFC 6528, and the
// offset that hides our clock (RFC 7323 section 7.1). Both only move forward
// from one connection of a flow to the next.
func initialNumbers(seed *[32]byte, flow Flow, now Instant) (iss segment.Seq, clockOffset uint32) {
	hash := hashFlow(seed, flow)
	// The clock ticks every 64 ns, as Linux's does, to outrun today's links.
	return segment.Seq(binary.BigEndian.Uint32(hash[:])) + segment.Seq(now>>6), binary.BigEndian.Uint32(hash[4:])
}

// hashFlow returns a keyed hash of a flow and up to two more words.
func hashFlow(seed *[32]byte, flow Flow, words ...uint32) [sha256.Size]byte {
	var room [32 + 16 + 16 + 3*4]byte
	input := append(append(append(room[:0], seed[:]...), flow.Local[:]...), flow.Remote[:]...)
	input = binary.BigEndian.AppendUint32(input, uint32(flow.LocalPort)<<16|uint32(flow.RemotePort))
	for _, word := range words {
		input = binary.BigEndian.AppendUint32(input, word)
	}
	return sha256.Sum256(input)
}

// synchronize takes what the peer's SYN says. Data in a SYN is left
// unacknowledged, so the peer sends it again.
func (c *Conn) synchronize(g *segment.Segment) {
	o := &g.Options
	var scale uint8
	if o.HasScale {
		scale = min(o.Scale, maxWindowScale)
	}
	c.rcv.Synchronize(g.Seq+1, o.HasScale, o.SACKPermitted)
	c.snd.Synchronize(cmp.Or(o.MSS, defaultMSS(&c.path)), scale, o.SACKPermitted)
	c.snd.SetWindow(g.Seq, int(g.Window)) // never scaled in a SYN
	if o.HasTimestamp {
		c.stamps.Enable(o.TSVal, c.stack.clock.Now())
	}
}

// describe fills in the connection's record, if it has or can get one, for a stream whose next byte is numbered start.
func (c *Conn) describe(start segment.Seq) bool {
	// A connection to the stack itself needs no record, because both ends go together.
	arena := c.stack.pool.Arena()
	if c.path.Loops() || !c.record.Allocate(arena) {
		return false
	}
	mss, scale := c.snd.PeerOptions()
	scaled, sack := c.rcv.Options()
	if !scaled {
		scale = connmem.NoScale
	}
	c.record.Describe(arena, record.Description{
		Ends:  connmem.Ends{Local: c.LocalAddr(), Remote: c.RemoteAddr(), MSS: mss, Scale: scale},
		Start: start, Received: c.rcv.DataEnd(), StampOffset: c.stamps.Offset(c.stack.clock.Now()),
		SACK: sack, Timestamps: c.stamps.Enabled(), PeerFinished: c.rcv.Finished(),
	})
	return true
}

// sendSYN sends a SYN or a SYN-ACK, and reports false if the link was full.
func (c *Conn) sendSYN() bool {
	s, flight := c.stack, c.snd.Flight()
	iss, now, window := flight.Una(), s.clock.Now(), c.rcv.SYNWindow(&s.pool)
	c.describe(iss + 1)
	c.record.Set(s.pool.Arena(), record.Opening, true)
	var h wire.TCPHeader
	c.fillHeader(&h, iss, wire.SYN)
	h.Window, h.MSS, h.Scale = uint16(min(window, math.MaxUint16)), uint16(linkMSS(&s.ip, &c.path)), segment.WindowScale
	if c.state == SynSent {
		h.HasScale, h.SACKPermitted, h.HasTimestamp, h.TSVal = true, true, true, c.stamps.Value(now)
	} else {
		h.Flags |= wire.ACK
		h.HasScale, h.SACKPermitted = c.rcv.Options()
		if flight.ECN() {
			h.Flags |= wire.ECE
		}
	}
	if !s.stageSegment(&c.path, &h, payload{}) {
		return false
	}
	if flight.OnSent(segment.Range{Start: iss, End: iss + 1}, now) {
		s.stats.Retransmits++
	}
	flight.SetSYNSent(true)
	c.rcv.Offer(window)
	return true
}

// inputOpening sees each segment first while the handshake is under way. It reports whether the usual processing follows.
func (c *Conn) inputOpening(g *segment.Segment) bool {
	switch now := c.stack.clock.Now(); {
	case c.state == SynSent:
		c.inputSynSent(g)
	case !g.Flags.Has(wire.SYN) || g.Flags.Has(wire.RST) || g.Seq+1 != c.rcv.Next():
		return true
	case g.Flags.Has(wire.ACK):
		// This is the SYN-ACK of a simultaneous open, and only its ACK is new.
		_, scale := c.snd.PeerOptions()
		g.Seq, g.Flags, g.Window = g.Seq+1, g.Flags&^wire.SYN, g.Window>>scale
		c.ackSoon()
		return true
	// In the remaining cases the peer has repeated its SYN.
	case c.listener != nil && c.listener.closed:
		c.Abort() // a SYN-ACK would make the dial seem to succeed
	default:
		// Echoing the first SYN's timestamp would add its timeout to the peer's round trip.
		if !c.stamps.Stale(g, now) {
			c.stamps.Record(g, c.rcv.LastAck(), now)
		}
		c.snd.Flight().SetSYNSent(false)
		c.markDue()
	}
	return false
}

// inputSynSent follows RFC 9293 section 3.10.7.3.
func (c *Conn) inputSynSent(g *segment.Segment) {
	s, flight, acks := c.stack, c.snd.Flight(), g.Flags.Has(wire.ACK)
	switch {
	case acks && !flight.AcksNewData(g.Ack):
		// The peer has an old connection, which this reset ends. Our next SYN need not wait a second.
		s.resets.refuse(c.flow(), &c.path, g)
		if !g.Flags.Has(wire.RST) && c.snd.Timeouts() == 0 {
			flight.SetTimeoutAt(min(flight.TimeoutAt(), s.clock.Now().Add(staleRetry)))
			c.schedule()
		}
	case g.Flags.Has(wire.RST):
		if acks {
			c.fail(syscall.ECONNREFUSED)
		}
	case !g.Flags.Has(wire.SYN):
		s.drops.Add(drop.Unacceptable)
	case acks:
		c.synchronize(g)
		c.establish(g)
		c.ackSoon()
	default: // simultaneous open
		c.synchronize(g)
		c.state = SynReceived
		flight.SetSYNSent(false)
		c.markDue()
	}
}

// finishPassiveOpen is the ACK check of SYN-RECEIVED. It reports whether the
// rest of the segment is to be processed.
func (c *Conn) finishPassiveOpen(g *segment.Segment) bool {
	switch l := c.listener; {
	case !c.snd.Flight().AcksNewData(g.Ack):
		c.stack.resets.refuse(c.flow(), &c.path, g)
	case l != nil && l.closed:
		c.Abort()
	case l != nil && l.full():
		c.stack.drops.Add(drop.BacklogFull) // the client will answer our next SYN-ACK too
	default:
		c.establish(g)
		return true
	}
	return false
}

func (c *Conn) establish(g *segment.Segment) {
	arena := c.stack.pool.Arena()
	c.describe(g.Ack)
	c.state = Established
	c.snd.Establish(g, c.env(c.mss()))
	c.keepAlive.onHeard(c.stack.clock.Now())
	c.schedule()
	if l := c.listener; l != nil {
		c.record.Set(arena, record.Unaccepted, true)
		l.endHandshake(c)
		l.enqueue(c)
	}
	c.record.Set(arena, record.Opening, false)
	c.notify(Writable)
}
