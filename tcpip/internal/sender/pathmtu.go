package sender

import (
	"time"

	"github.com/duet/duet/tcpip/internal/clock"
)

// A connection finds its path's MTU in two ways. A router may name it (RFC 1191). Or large packets
// may vanish without an error, in what is called a black hole (RFC 2923 section 2.1): after
// repeated timeouts, segments then shrink in two steps, to baseMSS and to the family's default.
const (
	// PathMTULifetime is how long a connection keeps to a lower MTU before it tries the full one (RFC 1191 section 6.3).
	PathMTULifetime = 10 * time.Minute
	// blackHoleTimeouts is how many timeouts in a row lead to each step.
	blackHoleTimeouts = 3
	// baseMSS passes nearly every tunnel (RFC 4821 section 7.2).
	baseMSS = 1024
)

// The steps.
const (
	toBaseMSS = 1 + iota
	toDefaultMSS
)

// Sizes are the limits on a segment that the sender does not know itself.
type Sizes struct {
	// LinkMSS fills a packet of the link's MTU, and DefaultMSS one that every path carries.
	LinkMSS, DefaultMSS int
	// Options is the room that TCP options take from each.
	Options int
}

func (z Sizes) ofStep(step uint8) int {
	if step == toBaseMSS {
		return baseMSS
	}
	return z.DefaultMSS
}

// PathMSS returns the MSS that the peer and the path allow, before options.
func (s *Sender) PathMSS() int { return int(s.pathMSS) }

// LowerMSS keeps segments to a size for [PathMTULifetime], and reports whether that makes them smaller.
func (s *Sender) LowerMSS(mss int, z Sizes, now clock.Instant) bool {
	if mss >= min(int(s.pathMSS), z.LinkMSS) {
		return false
	}
	s.pathMSS, s.raiseAt = int32(mss), now.Add(PathMTULifetime)
	return true
}

// ExpireLowerMSS ends the time of a LowerMSS early.
func (s *Sender) ExpireLowerMSS(now clock.Instant) {
	if s.raiseAt != clock.Never {
		s.raiseAt = min(s.raiseAt, now)
	}
}

// SuspectBlackHole is called at each timeout. A plain outage looks the same as a black hole, so segments
// stay small only until data gets through. If the next full one times out as well, the black hole is real.
func (s *Sender) SuspectBlackHole(z Sizes, now clock.Instant) {
	small := z.ofStep(s.blackHole)
	onTrial := s.blackHole != 0 && s.pathMSS == int32(s.peerMSS)
	if onTrial && s.ackedInTrial() <= small && s.LowerMSS(small, z, now) {
		return
	}
	step := min(s.timeouts/blackHoleTimeouts, toDefaultMSS)
	if mss := z.ofStep(step); step > 0 && s.flight.Max().Since(s.flight.Una())+z.Options > mss && s.LowerMSS(mss, z, now) {
		s.blackHole, s.raiseAt = step, now
	}
}

// ackedInTrial returns how much has been acknowledged since full segments were tried again.
func (s *Sender) ackedInTrial() int { return s.flight.Una().Since(s.trialStart) }

// MayRaiseMSS reports whether RaiseMSS should be called before new data is sent.
func (s *Sender) MayRaiseMSS(now clock.Instant) bool { return s.raiseAt <= now }

// RaiseMSS tries full segments again, or ends a trial that has succeeded.
func (s *Sender) RaiseMSS(z Sizes) {
	switch f := &s.flight; {
	case s.blackHole == 0:
		s.pathMSS, s.raiseAt = int32(s.peerMSS), clock.Never
	case s.pathMSS == int32(s.peerMSS):
		if s.ackedInTrial() > z.ofStep(s.blackHole) {
			s.blackHole, s.raiseAt = 0, clock.Never
		}
	case s.timeouts == 0 && f.Next() == f.Max() && s.Unsent() > int(s.pathMSS):
		s.pathMSS, s.trialStart = int32(s.peerMSS), f.Next()
	}
}
