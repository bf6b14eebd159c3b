package recovery

import (
	"time"

	"github.com/duet/duet/tcpip/internal/clock"
	"github.com/duet/duet/tcpip/internal/congestion"
	"github.com/duet/duet/tcpip/internal/segment"
)

const (
	// reorderingMemory is for how many episodes a widened reordering window lasts.
	reorderingMemory = 16
	// MinRenegeWait is the least time that a peer has to acknowledge what it has SACKed.
	MinRenegeWait = 10 * time.Millisecond
)

// rack is RFC 8985's record of the latest sent segment that has arrived.
type rack struct {
	sentAt   clock.Instant
	rtt      time.Duration
	end      segment.Seq
	furthest segment.Seq // RACK.fack
	valid    bool
}

// reordering is what a connection has learnt of reordering on its path.
type reordering struct {
	roundEnd  segment.Seq // the window widens once in a round trip
	widenings uint8       // each a quarter of the least round trip
	persist   uint8
	inRound   bool
	seen      bool
}

// A delivery is what one ACK has shown to have arrived.
type delivery struct {
	now       clock.Instant
	leastRTT  time.Duration
	furthest  segment.Seq // before this ACK
	bytes     int
	rtt       time.Duration // of the latest segment that was sent only once
	timed     bool
	ambiguous bool // the ACK also covers a retransmission, which may be what it answers (RFC 6298 section 3)
	reordered bool
}

func (k *rack) sentAfter(s *span) bool {
	return k.valid && (k.sentAt > s.sentAt || k.sentAt == s.sentAt && k.end.After(s.End))
}

// delivered is steps 2 and 3 of section 6.2.
func (k *rack) delivered(s span, d *delivery) {
	d.bytes, d.ambiguous = d.bytes+s.Len(), d.ambiguous || s.resent
	if s.End.After(k.furthest) {
		k.furthest = s.End
	}
	elapsed := d.now.Since(s.sentAt)
	switch {
	case !s.resent:
		d.reordered = d.reordered || s.End.Before(d.furthest)
		if !d.timed || elapsed < d.rtt {
			d.rtt, d.timed = elapsed, true
		}
	case elapsed+time.Microsecond < d.leastRTT:
		return // the ACK came too soon to be for the last copy
	}
	k.rtt = elapsed
	if !k.sentAfter(&s) {
		k.sentAt, k.end, k.valid = s.sentAt, s.End, true
	}
}

// rackAck takes an ACK from a peer with SACK, once una has moved by acked. It reports whether it undid an episode.
func (t *Tracker) rackAck(g *segment.Segment, acked, maxWindow int, env Env) (undone bool) {
	duplicate, hasDuplicate := t.duplicateIn(g, maxWindow)
	d := delivery{now: env.Now, leastRTT: t.rtt.Least(), bytes: acked}
	if t.board != nil {
		t.score(g, &d)
	}
	if undone = acked > 0 && t.undo.echoesOriginal(g) || hasDuplicate && t.undo.allReported(duplicate); undone {
		t.reordering.seen = t.reordering.seen || t.episode != timeoutRecovery
		t.undoEpisode()
	}
	t.reordering.inRound = t.reordering.inRound && t.una.Before(t.reordering.roundEnd)
	if forProbe := t.judgeProbe(g, acked, duplicate, env.MSS); hasDuplicate && !forProbe {
		t.reordering.widen(t.nxt)
	}
	if t.nxt == t.una {
		t.ReleaseScoreboard(env.Pool)
	}
	reducing := t.episode == fastRecovery
	if t.episode != noEpisode && !t.una.Before(t.recover) {
		t.endEpisode()
	}
	if t.board != nil && (d.bytes > 0 || acked > 0) {
		t.detectLoss(d.bytes, acked > 0, env)
		if t.board.reneged() {
			t.timeoutAt = min(t.timeoutAt, env.Now.Add(max(t.rtt.Smoothed()/2, MinRenegeWait)))
		}
	}
	// This comes last, so that an ACK which shows a loss adds nothing to the window.
	if t.congestion.Limited() && d.bytes > 0 && !reducing {
		t.growWindow(d.bytes, env)
	}
	return undone
}

// duplicateIn returns the D-SACK block of an ACK, if it has a plausible one (RFC 2883 section 5).
func (t *Tracker) duplicateIn(g *segment.Segment, maxWindow int) (segment.Range, bool) {
	count := g.Options.SACK.Len()
	if count == 0 {
		return segment.Range{}, false
	}
	first := g.SACKBlock(0)
	if first.Len() <= 0 || first.Len() > maxWindow || first.End.After(t.max) {
		return segment.Range{}, false
	}
	if !first.End.After(g.Ack) || count > 1 && g.SACKBlock(1).Union(first) == g.SACKBlock(1) {
		return first, true
	}
	return segment.Range{}, false
}

// score enters an ACK on the scoreboard.
func (t *Tracker) score(g *segment.Segment, d *delivery) {
	b := t.board
	t.rtt.StopTiming()
	d.bytes, d.furthest = 0, b.rack.furthest
	b.acknowledge(t.una, d)
	for i := range g.Options.SACK.Len() {
		if block := g.SACKBlock(i); block.Len() > 0 && block.Start.After(t.una) && block.Start.Before(t.nxt) && !block.End.After(t.nxt) {
			b.sack(block, d)
		}
	}
	t.reordering.seen = t.reordering.seen || d.reordered
	if d.timed && !d.ambiguous {
		t.rtt.Add(d.rtt)
		t.rtt.ResetBackoff()
		t.congestion.OnRTTSample(d.rtt, segment.Range{Start: t.una, End: t.nxt})
	}
}

func (t *Tracker) endEpisode() {
	if t.episode == fastRecovery {
		t.congestion.SetToThreshold()
	}
	t.episode = noEpisode
	if t.reordering.persist > 0 {
		t.reordering.persist--
	} else {
		t.reordering.widenings = 0
	}
}

// widen answers a D-SACK (section 6.2, step 4).
func (m *reordering) widen(nxt segment.Seq) {
	if !m.inRound {
		*m = reordering{roundEnd: nxt, inRound: true, widenings: min(m.widenings, 254) + 1, persist: reorderingMemory, seen: true}
	}
}

func (t *Tracker) reorderingWindow(mss int) time.Duration {
	if !t.reordering.seen && (t.episode != noEpisode || t.board.sacked >= duplicateThreshold*mss) {
		return 0
	}
	return min(t.rtt.Least()*(1+time.Duration(t.reordering.widenings))/4, t.rtt.Smoothed())
}

// markLost is step 5. It returns how long to wait for the segments that may only have been reordered.
func (b *scoreboard) markLost(now clock.Instant, window time.Duration) (wait time.Duration) {
	for i := range b.spans {
		s := &b.spans[i]
		if s.state != inFlight {
			continue
		}
		if !b.rack.sentAfter(s) {
			if !s.resent {
				break // all beyond it was sent later still
			}
		} else if left := s.sentAt.Add(b.rack.rtt + window).Since(now); left > 0 {
			wait = max(wait, left)
		} else {
			b.setState(s, lost)
		}
	}
	return wait
}

// detectLoss follows each ACK that shows a delivery, and the end of a reordering window.
func (t *Tracker) detectLoss(delivered int, advanced bool, env Env) {
	b := t.board
	lostBefore := b.lost
	wait := b.markLost(env.Now, t.reorderingWindow(env.MSS))
	if b.lost > 0 && t.episode == noEpisode {
		t.beginEpisode(fastRecovery, env)
		b.prr = congestion.NewPRR(t.InFlight(env.MSS) + b.lost + delivered)
	}
	if t.episode == fastRecovery {
		t.congestion.OnRecoveryAck(&b.prr, t.InFlight(env.MSS), delivered, env.MSS, advanced && b.lost == lostBefore)
	}
	t.probe.armed = false
	if wait > 0 {
		t.alarmAt = env.Now.Add(wait)
	} else {
		t.alarmAt = clock.Never
		t.ArmProbe(env.Now, env.MSS)
	}
}
