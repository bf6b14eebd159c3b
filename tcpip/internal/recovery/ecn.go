//go:build ignore

package recovery

import "github.com/duet/duet/nic/wire"

// ecn is explicit congestion notification (RFC 3168). As in Linux by default,
// it is on if a client asks for it, and a dial does not ask.
type ecn struct {
	reducedEnd seq // marks on data up to here have been answered
	enabled    bool
	reduced    bool       // reducedEnd is valid
	announce   bool       // the next new data carries CWR
	echo       wire.Flags // ECE, from a mark until the peer's CWR
}

// asksForECN follows section 6.1.1.
func (g *segment) asksForECN() bool { return g.flags&(wire.ECE|wire.CWR) == wire.ECE|wire.CWR }

// inputECN is called before the segment's ACK is taken.
func (c *Conn) inputECN(g *segment) {
	e := &c.ecn
	if g.flags.Has(wire.CWR) { // section 6.1.3
		e.echo = 0
	}
	if g.congested && len(g.data) > 0 {
		e.echo = wire.ECE
	}
	if len(g.data) > 0 && (g.congested || g.flags.Has(wire.CWR)) {
		c.ackSoon() // the sender's window may be down to this one segment
	}
	e.reduced = e.reduced && !g.ack.after(e.reducedEnd)
	if !g.flags.Has(wire.ECE) || e.reduced || g.ack.before(c.snd.una) || c.snd.max == c.snd.una {
		return
	}
	if c.recovery.episode == noEpisode { // section 6.1.2
		c.reduceWindow()
	}
	e.reduced, e.reducedEnd, e.announce, c.recovery.undo = true, c.snd.max, true, undoState{}
}
