package tcpip

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"net/netip"
	"syscall"

	"github.com/duet/duet/nic/wire"
)

const (
	windowScale    = 7
	maxWindowScale = 14  // RFC 7323 section 2.3
	defaultMSS     = 536 // over IPv4 (RFC 9293 section 3.7.1)
	minMSS         = 64  // so that a peer cannot make us send mostly headers
)

// Dial starts an active open from an ephemeral port. The connection is
// Writable once that has succeeded or failed.
func (s *Stack) Dial(remote netip.AddrPort) (*Conn, error) {
	p, err := s.route(netip.Addr{}, remote.Addr())
	if err != nil {
		return nil, err
	}
	if p.hop == s.server && lookup(s.listeners, remote) != nil {
		p.hop = nil // our own port of a shared address
	}
	if len(s.conns) >= maxConns {
		return nil, syscall.ENOBUFS
	}
	var flow Flow
	var old *Conn
	if _, ok := s.pickDialPort(&p, remote, func(port uint16) bool {
		local := netip.AddrPortFrom(p.local, port)
		if local == remote || lookup(s.listeners, local) != nil {
			return false
		}
		flow = flowOf(local, remote)
		if old = s.conns[keyOf(flow)]; old != nil {
			if !old.reusable() || !old.carries(&flow) {
				return false
			}
			old.finish()
		}
		return s.claim(flow)
	}); !ok {
		return nil, s.noPorts(syscall.EADDRNOTAVAIL)
	}
	c := s.newConn(flow, p, SynSent)
	c.succeed(old)
	return c, nil
}

// initialNumbers returns the initial sequence number of RFC 6528, and the
// offset that hides our clock (RFC 7323 section 7.1). Both only move forward
// from one connection of a flow to the next.
func (s *Stack) initialNumbers(flow Flow) (iss seq, clockOffset uint32) {
	var input [32 + 16 + 16 + 4]byte
	copy(input[:], s.config.Seed[:])
	copy(input[32:], flow.local[:])
	copy(input[48:], flow.remote[:])
	binary.BigEndian.PutUint32(input[64:], uint32(flow.localPort)<<16|uint32(flow.remotePort))
	hash := sha256.Sum256(input[:])
	// The clock ticks every 64 ns, as Linux's does, to outrun today's links.
	return seq(binary.BigEndian.Uint32(hash[:])) + seq(s.now>>6), binary.BigEndian.Uint32(hash[4:])
}

// synchronize takes what the peer's SYN says. Data in a SYN is left
// unacknowledged, so the peer sends it again.
func (c *Conn) synchronize(g *segment) {
	offered := c.rcv.offered() // by our SYN, whatever the limit is by now
	c.rcv.nxt = g.seq + 1
	c.rcv.edge, c.rcv.acked = c.rcv.nxt.add(offered), c.rcv.nxt
	c.snd.peerMSS = max(cmp.Or(g.options.MSS, c.path.defaultMSS()), minMSS)
	c.snd.pathMSS, c.recovery.sack, c.rcv.tunedTo = int32(c.snd.peerMSS), g.options.SACKPermitted, c.rcv.nxt
	if g.options.HasScale {
		c.snd.scale, c.rcv.scale = min(g.options.Scale, maxWindowScale), windowScale
	}
	if g.options.HasTimestamp {
		c.stamps.enabled, c.stamps.recent, c.stamps.recentAt = true, g.options.TSVal, c.stack.now
	}
	c.snd.setWindow(g, int32(g.window)) // never scaled in a SYN
}

func (c *Conn) sendSYN() bool {
	c.openRecord(c.snd.una + 1)
	var h wire.TCPHeader
	c.fillHeader(&h, c.snd.una, wire.SYN)
	window := max(min(c.receiveLimit(), 0xffff), c.rcv.offered())
	h.Window, h.MSS, h.Scale = uint16(min(window, 0xffff)), uint16(c.stack.linkMSS(&c.path)), windowScale
	if c.state == SynSent {
		h.HasScale, h.SACKPermitted, h.HasTimestamp, h.TSVal = true, true, true, c.stampNow()
	} else {
		h.Flags |= wire.ACK
		h.HasScale, h.SACKPermitted = c.rcv.scale != 0, c.recovery.sack
		if c.ecn.enabled {
			h.Flags |= wire.ECE
		}
	}
	if !c.stack.stageSegment(&c.path, &h, payload{}) {
		return false
	}
	c.noteSent(c.snd.una, c.snd.una+1)
	c.snd.nxt, c.rcv.edge = c.snd.max, c.rcv.nxt.add(window)
	return true
}

// inputSynSent follows RFC 9293 section 3.10.7.3.
func (c *Conn) inputSynSent(g *segment) {
	acks := g.flags.Has(wire.ACK)
	switch {
	case acks && !c.acksSYN(g):
		c.stack.refuse(c.flow(), &c.path, g)
		// The peer has an old connection, which that reset ends. Its successor need not wait a second.
		if !g.flags.Has(wire.RST) && c.snd.retries == 0 {
			c.snd.deadline = min(c.snd.deadline, c.stack.now.add(staleRetry))
			c.schedule()
		}
	case g.flags.Has(wire.RST):
		if acks {
			c.fail(syscall.ECONNREFUSED)
		}
	case !g.flags.Has(wire.SYN):
		c.stack.drop(DropUnacceptable)
	case acks:
		c.synchronize(g)
		c.establish(g)
		c.ackSoon()
	default: // simultaneous open
		c.synchronize(g)
		c.state = SynReceived
		c.resendSYN()
	}
}

func (c *Conn) acksSYN(g *segment) bool { return g.ack.after(c.snd.una) && !g.ack.after(c.snd.max) }

func (c *Conn) inputRepeatedSYN(g *segment) {
	if l := c.listener; l != nil && l.closed {
		c.Abort() // a SYN-ACK would make the dial seem to succeed
		return
	}
	// Echoing the first SYN would add its timeout to the peer's round trip.
	if !c.stamps.stale(g, c.stack.now) {
		c.stamps.record(g, c.rcv.acked, c.stack.now)
	}
	c.resendSYN()
}

func (c *Conn) resendSYN() {
	c.snd.nxt = c.snd.una
	c.markDue()
}

// finishPassiveOpen is the ACK check of SYN-RECEIVED. It reports whether the
// rest of the segment is to be processed.
func (c *Conn) finishPassiveOpen(g *segment) bool {
	switch l := c.listener; {
	case !c.acksSYN(g):
		c.stack.refuse(c.flow(), &c.path, g)
	case l != nil && l.closed:
		c.Abort()
	case l != nil && l.full():
		c.stack.drop(DropBacklogFull) // our next SYN-ACK draws another ACK
	default:
		c.establish(g)
		return true
	}
	return false
}

func (c *Conn) establish(g *segment) {
	c.openRecord(g.ack)
	c.state = Established
	c.congestion = newCongestion(c.mss(), c.snd.retries > 1)
	c.recovery.recover, c.recovery.newReno.threshold = c.snd.una, duplicateThreshold
	c.snd.una, c.snd.nxt = g.ack, g.ack
	c.sampleRTT(g)
	c.rtt.synLost = c.snd.retries > 0
	c.snd.retries, c.snd.backoff, c.snd.deadline = 0, 0, Never
	c.heardFromPeer()
	c.schedule()
	if l := c.leaveListener(); l != nil {
		c.resetCauses |= unaccepted
		l.admit(c)
	}
	c.recordFlags()
	c.notify(Writable)
}
