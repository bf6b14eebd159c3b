package tcpip

import "time"

const (
	// pathMTULifetime is how long a connection keeps to a lower MTU before it tries the full one (RFC 1191 section 6.3).
	pathMTULifetime = 10 * time.Minute
	// blackHoleTimeouts is how many timeouts in a row suggest that large packets vanish without a word.
	blackHoleTimeouts = 3
	// baseMSS passes nearly every tunnel (RFC 4821 section 7.2).
	baseMSS = 1024
)

// lowerMSS reports whether that made segments smaller.
func (c *Conn) lowerMSS(mss int) bool {
	snd := &c.snd
	if mss >= min(snd.pathMSS, c.stack.linkMSS(&c.path)) {
		return false
	}
	snd.pathMSS, snd.raiseAt = mss, c.stack.now.add(pathMTULifetime)
	return true
}

// onTooBig takes a router's word (RFC 1191 section 6.4).
func (c *Conn) onTooBig(mtu int) {
	if !c.state.Opening() && c.lowerMSS(mtu-c.path.tcpOverhead()) {
		c.rewind(c.snd.una)
		c.markDue()
	}
}

// suspectBlackHole is called at each timeout (RFC 2923 section 2.1).
func (c *Conn) suspectBlackHole() {
	mss := baseMSS
	if c.snd.retries >= 2*blackHoleTimeouts {
		mss = int(c.path.defaultMSS())
	}
	options := min(c.snd.pathMSS, c.stack.linkMSS(&c.path)) - c.mss()
	if c.snd.retries >= blackHoleTimeouts && c.snd.max.since(c.snd.una)+options > mss {
		c.lowerMSS(mss)
	}
}

func (c *Conn) raiseMSS() {
	if snd := &c.snd; snd.raiseAt <= c.stack.now {
		snd.pathMSS, snd.raiseAt = int(snd.peerMSS), Never
	}
}
