package tcpip

import (
	"cmp"
	"encoding/binary"
	"sync/atomic"
	"time"

	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/drop"
	"github.com/duet/duet/tcpip/internal/ip"
	"github.com/duet/duet/tcpip/internal/segment"
	"github.com/duet/duet/tcpip/internal/sender"
)

// A SYN cookie (RFC 4987 section 3.6) is an initial sequence number of 29 bits
// that are a keyed hash plus the client's own number, and 3 that choose an MSS. As
// in Linux, the other options ride in the low bits of our timestamp, so a client
// without timestamps does without them.
const (
	// cookiePeriod is how often the hash changes. A cookie is good in its own period and the next.
	cookiePeriod = 64 * time.Second

	cookieWindow = 0xffff
	cookieShift  = 3

	cookieScale   = 0x0f // all ones if there is none
	cookieSACK    = 0x10
	cookieECN     = 0x20
	cookieOptions = 0x3f
)

var cookieMSS = [1 << cookieShift]uint16{sender.MinMSS, 536, 1220, 1360, 1400, 1440, 1460, 8960}

// A cookieExpiry says until when a port has valid cookies out. None is accepted at
// other times, so that an attacker cannot guess at them for as long as it likes.
type cookieExpiry struct{ until atomic.Int64 }

func (e *cookieExpiry) validAt(now Instant) bool { return now < Instant(e.until.Load()) }

// extend writes once in a period, so that siblings do not contend for it.
func (e *cookieExpiry) extend(now Instant) {
	const period = int64(cookiePeriod)
	if expiry := (int64(now)/period + 2) * period; e.until.Load() < expiry {
		e.until.Store(expiry)
	}
}

// ShareCookies makes l and the same port's listener on a sibling honour each
// other's SYN cookies. The sibling may be running, and must have the same clock.
func (l *Listener) ShareCookies(other *Listener) { l.cookies = other.cookies }

func (l *Listener) cookie(flow Flow, irs segment.Seq, at Instant, mssIndex, options uint32) segment.Seq {
	// The two words also keep this hash apart from that of initialNumbers.
	hash := hashFlow(&l.stack.config.Seed, flow, uint32(at/Instant(cookiePeriod)), mssIndex<<8|options)
	return (segment.Seq(binary.BigEndian.Uint32(hash[:]))+irs)<<cookieShift | segment.Seq(mssIndex)
}

// sendCookie answers a SYN and keeps nothing.
func (l *Listener) sendCookie(flow Flow, path *ip.Path, g *segment.Segment) {
	s, now := l.stack, l.stack.clock.Now()
	h := wire.TCPHeader{SrcPort: flow.LocalPort, DstPort: flow.RemotePort, Ack: uint32(g.Seq + 1), Flags: wire.SYN | wire.ACK, Window: cookieWindow}
	h.MSS = uint16(linkMSS(&s.ip, path))
	var mssIndex, options uint32
	for int(mssIndex)+1 < len(cookieMSS) && cookieMSS[mssIndex+1] <= cmp.Or(g.Options.MSS, defaultMSS(path)) {
		mssIndex++
	}
	if g.Options.HasTimestamp {
		if options = cookieScale; g.Options.HasScale {
			options, h.HasScale, h.Scale = uint32(min(g.Options.Scale, maxWindowScale)), true, segment.WindowScale
		}
		h.SACKPermitted = g.Options.SACKPermitted
		if h.SACKPermitted {
			options |= cookieSACK
		}
		if g.AsksForECN() {
			options, h.Flags = options|cookieECN, h.Flags|wire.ECE
		}
		// The timestamp is rounded down from the one that the connection will have, or the peer's PAWS would refuse what follows.
		_, offset := initialNumbers(&s.config.Seed, flow, now)
		stamp := uint32(time.Duration(now).Milliseconds()) + offset
		h.HasTimestamp, h.TSVal, h.TSEcr = true, stamp-(stamp-options)&cookieOptions, g.Options.TSVal
	}
	h.Seq = uint32(l.cookie(flow, g.Seq, now, mssIndex, options))
	s.stats.Cookies++
	if l.cookies.extend(now); !s.stageSegment(path, &h, payload{}) {
		s.drops.Add(drop.LinkFull)
	}
}

// decodeCookie returns the SYN that g's cookie stands for, and how far into the client's stream g starts.
func (l *Listener) decodeCookie(flow Flow, g *segment.Segment) (syn segment.Segment, offset segment.Seq, ok bool) {
	now := l.stack.clock.Now()
	if !l.cookies.validAt(now) || g.Flags&(wire.SYN|wire.ACK|wire.RST) != wire.ACK {
		return syn, 0, false
	}
	iss, mssIndex, options := g.Ack-1, uint32(g.Ack-1)%uint32(len(cookieMSS)), g.Options.TSEcr&cookieOptions
	syn = segment.Segment{Seq: g.Seq - 1, Flags: wire.SYN, Options: wire.TCPOptions{MSS: cookieMSS[mssIndex]}}
	if o := &syn.Options; g.Options.HasTimestamp {
		o.HasTimestamp, o.TSVal, o.SACKPermitted = true, g.Options.TSVal, options&cookieSACK != 0
		o.HasScale, o.Scale = options&cookieScale != cookieScale, uint8(options&cookieScale)
	}
	if options&cookieECN != 0 {
		syn.Flags |= wire.ECE | wire.CWR
	}
	offset = min(l.cookie(flow, syn.Seq, now, mssIndex, options)-iss, l.cookie(flow, syn.Seq, now.Add(-cookiePeriod), mssIndex, options)-iss) >> cookieShift
	return syn, offset, offset <= cookieWindow
}

// inputCookie reports whether g is from a client that was answered with a cookie.
func (l *Listener) inputCookie(flow Flow, p *ip.Packet, g *segment.Segment) bool {
	// The link marks the segments of flows that the host's firewall has not admitted. A guessed cookie must not open one.
	if wire.Ethernet(p.Data).Src() == wire.Unadmitted {
		return false
	}
	syn, offset, ok := l.decodeCookie(flow, g)
	if !ok {
		return false
	}
	// A later segment matches too easily to open the connection. It gets no reset either, because the first will come again.
	if offset > 0 {
		l.stack.drops.Add(drop.Unacceptable)
		return true
	}
	if path, ok := replyPath(&l.stack.ip, p); ok && l.admits(flow) {
		c := l.open(flow, path, &syn)
		c.snd.StartAt(g.Ack - 1)
		c.snd.Flight().SetSYNSent(true)
		c.rcv.Offer(cookieWindow)
		g.Options.HasTimestamp = false // its echo is up to 63 ms early, so it is no measure of the round trip
		c.input(g)
	}
	return true
}
