//go:build ignore

package sender

import (
	"net/netip"
	"time"

	"github.com/duet/duet/nic/wire"
)

const (
	// pathMTULifetime is how long a connection keeps to a lower MTU before it tries the full one (RFC 1191 section 6.3).
	pathMTULifetime = 10 * time.Minute
	// blackHoleTimeouts is how many timeouts in a row suggest that large packets vanish without a word.
	blackHoleTimeouts = 3
	// baseMSS passes nearly every tunnel (RFC 4821 section 7.2).
	baseMSS = 1024
	// maxPathMTUs bounds the hosts for which datagrams are cut smaller than the link needs.
	maxPathMTUs = 1024
)

// The sizes to which segments shrink in turn.
const (
	toBaseMSS = 1 + iota
	toDefaultMSS
)

// lowerMSS reports whether that made segments smaller.
func (c *Conn) lowerMSS(mss int) bool {
	snd := &c.snd
	if mss >= min(int(snd.pathMSS), c.stack.linkMSS(&c.path)) {
		return false
	}
	snd.pathMSS, snd.raiseAt = int32(mss), c.stack.now.add(pathMTULifetime)
	return true
}

// onTooBig takes a router's word (RFC 1191 section 6.4).
func (c *Conn) onTooBig(mtu int) {
	if !c.state.Opening() && c.lowerMSS(mtu-c.path.tcpOverhead()) {
		c.rewind(c.snd.una)
		c.markDue()
	}
}

func (c *Conn) blackHoleMSS(step uint8) int {
	if step == toBaseMSS {
		return baseMSS
	}
	return int(c.path.defaultMSS())
}

// suspectBlackHole is called at each timeout (RFC 2923 section 2.1). A plain
// outage looks the same, so segments stay small only until data gets through.
// If the next full one times out as well, the black hole is real.
func (c *Conn) suspectBlackHole() {
	snd := &c.snd
	small := c.blackHoleMSS(snd.blackHole)
	if passed, onTrial := c.trial(); onTrial && passed <= small && c.lowerMSS(small) {
		return
	}
	step := min(snd.retries/blackHoleTimeouts, toDefaultMSS)
	mss, options := c.blackHoleMSS(step), min(int(snd.pathMSS), c.stack.linkMSS(&c.path))-c.mss()
	if step > 0 && snd.max.since(snd.una)+options > mss && c.lowerMSS(mss) {
		snd.blackHole, snd.raiseAt = step, c.stack.now
	}
}

// trial returns how much has been acknowledged since full segments were tried again, if they are on trial.
func (c *Conn) trial() (passed int, onTrial bool) {
	snd := &c.snd
	return snd.una.since(snd.trialStart), snd.blackHole != 0 && snd.pathMSS == int32(snd.peerMSS)
}

// raiseMSS is called before new data is sent.
func (c *Conn) raiseMSS() {
	if c.snd.raiseAt <= c.stack.now {
		c.tryFullSegments()
	}
}

func (c *Conn) tryFullSegments() {
	switch snd := &c.snd; {
	case snd.blackHole == 0:
		snd.pathMSS, snd.raiseAt = int32(snd.peerMSS), Never
	case snd.pathMSS == int32(snd.peerMSS):
		if passed, _ := c.trial(); passed > c.blackHoleMSS(snd.blackHole) {
			snd.blackHole, snd.raiseAt = 0, Never
		}
	case snd.retries == 0 && snd.nxt == snd.max && c.unsent() > int(snd.pathMSS):
		snd.pathMSS, snd.trialStart = int32(snd.peerMSS), snd.nxt
	}
}

// A lowerMTU is a router's word on datagrams to one host. Connections keep their own.
type lowerMTU struct {
	mtu   int
	until Instant
}

// pathMTU returns the largest packet of UDP or ICMP that is sent whole.
func (s *Stack) pathMTU(p *path) int {
	if p.hop == nil && s.owns(p.remote) {
		return wire.IPv6Len + maxPacket
	}
	if lower, ok := s.pathMTUs[p.remote]; ok && s.now < lower.until {
		return min(lower.mtu, s.linkMTU(p))
	}
	return s.linkMTU(p)
}

// lowerPathMTU makes room by forgetting every host, which costs each of them one datagram.
func (s *Stack) lowerPathMTU(remote netip.Addr, mtu int) {
	if mtu >= s.pathMTU(&path{remote: remote}) {
		return
	}
	if s.pathMTUs == nil || len(s.pathMTUs) == maxPathMTUs {
		s.pathMTUs = map[netip.Addr]lowerMTU{}
	}
	s.pathMTUs[remote] = lowerMTU{mtu, s.now.add(pathMTULifetime)}
}
