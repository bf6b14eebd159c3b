package recovery

import (
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/segment"
)

// ecn is the sender's side of explicit congestion notification (RFC 3168). As in Linux
// by default, it is on if a client asks for it, and a dial does not ask.
type ecn struct {
	reducedEnd segment.Seq // marks on data up to here have been answered
	enabled    bool
	reduced    bool // reducedEnd is valid
	announce   bool // the next new data carries CWR
}

// SetECN says whether the connection uses ECN.
func (t *Tracker) SetECN(enabled bool) { t.ecn.enabled = enabled }

// ECN reports whether it does.
func (t *Tracker) ECN() bool { return t.ecn.enabled }

// OwesCWR reports whether the next new data must tell the peer that the window was reduced.
func (t *Tracker) OwesCWR() bool { return t.ecn.announce }

// OnCWRSent says that it has.
func (t *Tracker) OnCWRSent() { t.ecn.announce = false }

// OnECNFeedback reduces the window if g echoes a mark (section 6.1.2). On a connection with ECN, it comes before each OnAck.
func (t *Tracker) OnECNFeedback(g *segment.Segment, mss int) {
	e := &t.ecn
	e.reduced = e.reduced && !g.Ack.After(e.reducedEnd)
	if !g.Flags.Has(wire.ECE) || e.reduced || g.Ack.Before(t.una) || t.max == t.una {
		return
	}
	if t.episode == noEpisode {
		t.onCongestion(mss)
		t.congestion.CapAtThreshold()
	}
	e.reduced, e.reducedEnd, e.announce, t.undo = true, t.max, true, undoState{}
}
