//go:build ignore

package recovery

import "time"

const (
	// reorderingMemory is for how many episodes a widened reordering window lasts.
	reorderingMemory = 16
	// minRenegeWait is the least time that a peer has to acknowledge what it has SACKed.
	minRenegeWait = 10 * time.Millisecond
)

// rack is RFC 8985's record of the latest sent segment that has arrived.
type rack struct {
	sentAt   Instant
	rtt      time.Duration
	end      seq
	furthest seq // RACK.fack
	valid    bool
}

// rackMemory is what a connection has learnt of reordering on its path.
type rackMemory struct {
	roundEnd   seq   // the window widens once in a round trip
	widenings  uint8 // each a quarter of the least round trip
	persist    uint8
	inRound    bool
	reordering bool
}

// A delivery is what one ACK has shown to have arrived.
type delivery struct {
	now       Instant
	leastRTT  time.Duration
	furthest  seq // before this ACK
	bytes     int
	rtt       time.Duration // of the latest segment that was sent only once
	timed     bool
	ambiguous bool // it also covers a retransmission, which may be what drew it (RFC 6298 section 3)
	reordered bool
}

func (k *rack) sentAfter(s *span) bool {
	return k.valid && (k.sentAt > s.sentAt || k.sentAt == s.sentAt && k.end.after(s.end))
}

// delivered is steps 2 and 3 of section 6.2.
func (k *rack) delivered(s span, d *delivery) {
	d.bytes, d.ambiguous = d.bytes+s.len(), d.ambiguous || s.resent
	if s.end.after(k.furthest) {
		k.furthest = s.end
	}
	rtt := d.now.since(s.sentAt)
	switch {
	case !s.resent:
		d.reordered = d.reordered || s.end.before(d.furthest)
		if !d.timed || rtt < d.rtt {
			d.rtt, d.timed = rtt, true
		}
	case rtt+time.Microsecond < d.leastRTT:
		return // too soon to be for the last copy
	}
	k.rtt = rtt
	if !k.sentAfter(&s) {
		k.sentAt, k.end, k.valid = s.sentAt, s.end, true
	}
}

// rackAck takes an ACK from a peer with SACK, once snd.una has moved by acked.
func (c *Conn) rackAck(g *segment, acked int) {
	snd, r := &c.snd, &c.recovery
	duplicate, hasDuplicate := c.duplicateIn(g)
	d := delivery{now: c.stack.now, leastRTT: c.rtt.least.duration(), bytes: acked}
	if r.board != nil {
		c.score(g, &d)
	}
	if acked > 0 && c.echoesOriginal(g) || hasDuplicate && r.undo.allReported(duplicate) {
		r.rack.reordering = r.rack.reordering || r.episode != timeoutRecovery
		c.undoEpisode()
	}
	r.rack.inRound = r.rack.inRound && snd.una.before(r.rack.roundEnd)
	if forProbe := c.judgeProbe(g, acked, duplicate); hasDuplicate && !forProbe {
		r.rack.widen(snd.nxt)
	}
	if snd.nxt == snd.una {
		c.releaseScoreboard()
	}
	reducing := r.episode == fastRecovery
	if r.episode != noEpisode && !snd.una.before(r.recover) {
		c.endEpisode()
	}
	if b := r.board; b != nil && (d.bytes > 0 || acked > 0) {
		c.detectLoss(d.bytes, acked > 0)
		if b.reneged() {
			snd.deadline = min(snd.deadline, d.now.add(max(c.rtt.smoothed/2, minRenegeWait)))
		}
	}
	if c.congestion.limited && d.bytes > 0 && !reducing { // last, so that an ACK which shows a loss adds nothing
		c.growWindow(d.bytes)
	}
}

// score enters an ACK on the scoreboard.
func (c *Conn) score(g *segment, d *delivery) {
	snd, r, b := &c.snd, &c.recovery, c.recovery.board
	c.rtt.timing = false
	d.bytes, d.furthest = 0, b.rack.furthest
	b.acknowledge(snd.una, d)
	for i := range g.options.SACK.Len() {
		if block := blockAt(g, i); block.len() > 0 && block.start.after(snd.una) && block.start.before(snd.nxt) && !block.end.after(snd.nxt) {
			b.sack(block, d)
		}
	}
	r.rack.reordering = r.rack.reordering || d.reordered
	if d.timed && !d.ambiguous {
		c.rtt.add(d.rtt)
		snd.backoff = 0
		c.watchDelay(d.rtt)
	}
}

func (c *Conn) endEpisode() {
	r := &c.recovery
	if r.episode == fastRecovery {
		c.congestion.cwnd = c.congestion.ssthresh
	}
	r.episode = noEpisode
	if r.rack.persist > 0 {
		r.rack.persist--
	} else {
		r.rack.widenings = 0
	}
}

// widen answers a D-SACK (section 6.2, step 4).
func (m *rackMemory) widen(nxt seq) {
	if !m.inRound {
		*m = rackMemory{roundEnd: nxt, inRound: true, widenings: min(m.widenings, 254) + 1, persist: reorderingMemory, reordering: true}
	}
}

func (c *Conn) reorderingWindow() time.Duration {
	r := &c.recovery
	if !r.rack.reordering && (r.episode != noEpisode || r.board.sacked >= duplicateThreshold*c.mss()) {
		return 0
	}
	return min(c.rtt.least.duration()*(1+time.Duration(r.rack.widenings))/4, c.rtt.smoothed)
}

// markLost is step 5. It returns how long the segments that are only late have left.
func (b *scoreboard) markLost(now Instant, window time.Duration) (wait time.Duration) {
	for i := range b.spans {
		s := &b.spans[i]
		if s.fate != flying {
			continue
		}
		if !b.rack.sentAfter(s) {
			if !s.resent {
				break // all beyond it was sent later still
			}
		} else if left := s.sentAt.add(b.rack.rtt + window).since(now); left > 0 {
			wait = max(wait, left)
		} else {
			b.setFate(s, lost)
		}
	}
	return wait
}

// detectLoss follows each ACK with news, and the end of a reordering window.
func (c *Conn) detectLoss(delivered int, advanced bool) {
	r, b := &c.recovery, c.recovery.board
	lostBefore := b.lost
	wait := b.markLost(c.stack.now, c.reorderingWindow())
	if b.lost > 0 && r.episode == noEpisode {
		c.beginEpisode(fastRecovery)
		b.prr = prr{flight: c.inFlight() + b.lost + delivered}
	}
	if r.episode == fastRecovery {
		c.congestion.cwnd = b.prr.window(c.inFlight(), c.congestion.ssthresh, delivered, c.mss(), advanced && b.lost == lostBefore)
	}
	r.probe.armed = false
	if wait > 0 {
		r.alarmAt = c.stack.now.add(wait)
	} else {
		r.alarmAt = Never
		c.armProbe()
	}
}

func (c *Conn) onRecoveryAlarm() {
	r := &c.recovery
	late := c.stack.now.since(r.alarmAt)
	r.alarmAt = Never
	if r.probe.armed {
		c.onProbeAlarm(late)
	} else if r.board != nil {
		c.detectLoss(0, false)
	}
	c.markDue()
}
