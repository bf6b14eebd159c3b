package tcpip

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"sync/atomic"
	"time"

	"github.com/duet/duet/nic/wire"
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

var cookieMSS = [1 << cookieShift]uint16{minMSS, defaultMSS, 1220, 1360, 1400, 1440, 1460, 8960}

// A cookieJar says whether a port has cookies out. They count only then, so that they cannot be guessed at leisure.
type cookieJar struct{ until atomic.Int64 }

func (j *cookieJar) outAt(now Instant) bool { return now < Instant(j.until.Load()) }

// issue writes once in a period, so that siblings do not contend for it.
func (j *cookieJar) issue(now Instant) {
	const period = int64(cookiePeriod)
	if expiry := (int64(now)/period + 2) * period; j.until.Load() < expiry {
		j.until.Store(expiry)
	}
}

// ShareCookies makes l and the same port's listener on a sibling honour each
// other's SYN cookies. The sibling may be running, and must have the same clock.
func (l *Listener) ShareCookies(sibling *Listener) { l.cookies = sibling.cookies }

func (s *Stack) cookie(flow Flow, irs seq, at Instant, mssIndex, options uint32) seq {
	var input [32 + 16 + 16 + 3*4]byte // longer than that of initialNumbers, so never the same
	copy(input[:], s.config.Seed[:])
	copy(input[32:], flow.local[:])
	copy(input[48:], flow.remote[:])
	for i, word := range [...]uint32{uint32(flow.localPort)<<16 | uint32(flow.remotePort), uint32(at / Instant(cookiePeriod)), mssIndex<<8 | options} {
		binary.BigEndian.PutUint32(input[64+4*i:], word)
	}
	hash := sha256.Sum256(input[:])
	return (seq(binary.BigEndian.Uint32(hash[:]))+irs)<<cookieShift | seq(mssIndex)
}

// sendCookie answers a SYN and keeps nothing.
func (l *Listener) sendCookie(flow Flow, p *path, g *segment) {
	s := l.stack
	h := wire.TCPHeader{SrcPort: flow.localPort, DstPort: flow.remotePort, Ack: uint32(g.seq + 1), Flags: wire.SYN | wire.ACK, Window: cookieWindow}
	h.MSS = uint16(s.linkMSS(p))
	var mssIndex, options uint32
	for int(mssIndex)+1 < len(cookieMSS) && cookieMSS[mssIndex+1] <= cmp.Or(g.options.MSS, p.defaultMSS()) {
		mssIndex++
	}
	if g.options.HasTimestamp {
		if options = cookieScale; g.options.HasScale {
			options, h.HasScale, h.Scale = uint32(min(g.options.Scale, maxWindowScale)), true, windowScale
		}
		h.SACKPermitted = g.options.SACKPermitted
		if h.SACKPermitted {
			options |= cookieSACK
		}
		if g.asksForECN() {
			options, h.Flags = options|cookieECN, h.Flags|wire.ECE
		}
		// Behind the connection's clock, or the peer's PAWS would refuse what follows.
		_, offset := s.initialNumbers(flow)
		clock := uint32(time.Duration(s.now).Milliseconds()) + offset
		h.HasTimestamp, h.TSVal, h.TSEcr = true, clock-(clock-options)&cookieOptions, g.options.TSVal
	}
	h.Seq = uint32(s.cookie(flow, g.seq, s.now, mssIndex, options))
	s.stats.Cookies++
	if l.cookies.issue(s.now); !s.stageSegment(p, &h, payload{}) {
		s.drop(DropLinkFull)
	}
}

// redeem returns the SYN that g's cookie stands for, and how far into the client's stream g starts.
func (l *Listener) redeem(flow Flow, g *segment) (syn segment, offset seq, ok bool) {
	s := l.stack
	if !l.cookies.outAt(s.now) || g.flags&(wire.SYN|wire.ACK|wire.RST) != wire.ACK {
		return syn, 0, false
	}
	iss, mssIndex, options := g.ack-1, uint32(g.ack-1)%uint32(len(cookieMSS)), g.options.TSEcr&cookieOptions
	syn = segment{seq: g.seq - 1, flags: wire.SYN, options: wire.TCPOptions{MSS: cookieMSS[mssIndex]}}
	if o := &syn.options; g.options.HasTimestamp {
		o.HasTimestamp, o.TSVal, o.SACKPermitted = true, g.options.TSVal, options&cookieSACK != 0
		o.HasScale, o.Scale = options&cookieScale != cookieScale, uint8(options&cookieScale)
	}
	if options&cookieECN != 0 {
		syn.flags |= wire.ECE | wire.CWR
	}
	offset = min(s.cookie(flow, syn.seq, s.now, mssIndex, options)-iss, s.cookie(flow, syn.seq, s.now.add(-cookiePeriod), mssIndex, options)-iss) >> cookieShift
	return syn, offset, offset <= cookieWindow
}

// inputCookie reports whether g is from a client that was answered with a cookie.
func (l *Listener) inputCookie(flow Flow, packet *ipPacket, g *segment, looped bool) bool {
	syn, offset, ok := l.redeem(flow, g)
	if !ok {
		return false
	}
	// A later segment matches too easily to open the connection, but must not end it: the first will come again.
	if offset > 0 {
		l.stack.drop(DropUnacceptable)
		return true
	}
	p, ok := l.stack.replyPath(packet)
	if looped {
		p.hop = nil
	}
	if ok && l.admits(flow) {
		c := l.open(flow, p, &syn)
		c.snd.startAt(g.ack - 1)
		c.snd.nxt, c.snd.max, c.rcv.edge = g.ack, g.ack, c.rcv.nxt.add(cookieWindow)
		g.options.HasTimestamp = false // its echo is up to 63 ms early, so no measure of the path
		c.input(g)
	}
	return true
}
