//go:build ignore

package recovery

// undoState is the evidence on whether the last episode was needless.
type undoState struct {
	stamp      uint32 // older timestamps are on originals
	from       seq    // where the episode began
	unreported int32  // bytes sent again that no D-SACK has called duplicates
	byStamp    bool   // until the first ACK of progress
	byDSACK    bool
}

func (c *Conn) armUndo() {
	// A reduction for ECN stands, whatever became of the segments.
	u := undoState{from: c.snd.una, byStamp: c.stamps.enabled && !c.ecn.reduced, byDSACK: !c.ecn.reduced}
	if b := c.recovery.board; b != nil && b.spans[0].resent {
		u.byStamp = false // the echo could be of that earlier retransmission
	}
	if u.byStamp {
		u.stamp = c.freshStamp()
	}
	c.recovery.undo = u
}

// echoesOriginal reports whether g is an episode's first ACK of progress, and
// was not drawn by our retransmission (RFC 3522 section 3.2).
func (c *Conn) echoesOriginal(g *segment) bool {
	u := &c.recovery.undo
	first := u.byStamp
	u.byStamp = false
	return first && g.options.HasTimestamp && stampBefore(g.options.TSEcr, u.stamp)
}

func (u *undoState) noteResent(n int) {
	u.unreported += int32(n)
	if u.unreported > maxBuffer {
		*u = undoState{}
	}
}

// allReported takes a D-SACK, and reports whether every retransmission of the
// episode has now arrived twice (RFC 3708 section 3).
func (u *undoState) allReported(duplicate run) bool {
	if !u.byDSACK || u.unreported <= 0 || duplicate.start.before(u.from) {
		return false
	}
	u.unreported -= int32(duplicate.len())
	return u.unreported <= 0
}

// undoEpisode follows RFC 4015 section 3.
func (c *Conn) undoEpisode() {
	r := &c.recovery
	c.congestion.undo()
	if r.board != nil {
		r.board.forgiveLost()
	}
	r.episode, r.undo = noEpisode, undoState{}
	c.markDue()
}
