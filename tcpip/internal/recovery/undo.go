package recovery

import (
	"github.com/duet/duet/tcpip/internal/segment"
	"github.com/duet/duet/tcpip/internal/timestamp"
)

// undoState is the evidence on whether the last episode was needless.
type undoState struct {
	stamp      uint32      // only original transmissions have an older timestamp
	from       segment.Seq // where the episode began
	unreported int32       // bytes sent again that no D-SACK has called duplicates
	byStamp    bool        // the next ACK of new data may show by its timestamp that it was
	byDSACK    bool        // D-SACKs may show that it was
}

func (t *Tracker) armUndo(env Env) {
	// A reduction for ECN stands, whatever became of the segments.
	u := undoState{from: t.una, byStamp: env.Stamps.Enabled() && !t.ecn.reduced, byDSACK: !t.ecn.reduced}
	if t.board != nil && t.board.spans[0].resent {
		u.byStamp = false // the echo could be of that earlier retransmission
	}
	if u.byStamp {
		u.stamp = env.Stamps.Fresh(env.Now)
	}
	t.undo = u
}

// echoesOriginal reports whether g is an episode's first ACK of new data, and answers
// the original segment and not our retransmission (RFC 3522 section 3.2).
func (u *undoState) echoesOriginal(g *segment.Segment) bool {
	first := u.byStamp
	u.byStamp = false
	return first && g.Options.HasTimestamp && timestamp.Before(g.Options.TSEcr, u.stamp)
}

func (u *undoState) onResent(n int) {
	u.unreported += int32(n)
	if u.unreported > segment.MaxWindow {
		*u = undoState{}
	}
}

// allReported takes a D-SACK, and reports whether every retransmission of the
// episode has now arrived twice (RFC 3708 section 3).
func (u *undoState) allReported(duplicate segment.Range) bool {
	if !u.byDSACK || u.unreported <= 0 || duplicate.Start.Before(u.from) {
		return false
	}
	u.unreported -= int32(duplicate.Len())
	return u.unreported <= 0
}

// undoEpisode follows RFC 4015 section 3.
func (t *Tracker) undoEpisode() {
	t.congestion.Undo()
	if t.board != nil {
		t.board.unmarkLost()
	}
	t.episode, t.undo = noEpisode, undoState{}
}
