//go:build ignore

package recovery

import (
	"slices"
	"sort"
)

const (
	// maxSpans bounds a scoreboard. Past it, SACK blocks that would split a
	// span are ignored, and new data shares the last span.
	maxSpans = 4096
	// freeSpans is the room that a scoreboard has outside the memory budget, and its bound once that is nearly spent.
	freeSpans = 32
	spanBytes = 24
	// maxSpareBoards bounds the empty scoreboards that a stack keeps, and maxSpareSpans the room in each.
	maxSpareBoards = 1 << 10
	maxSpareSpans  = 512
)

type fate uint8

const (
	flying fate = iota
	sacked
	lost // and not yet sent again
)

// A span is sequence space with one time of sending and one fate.
type span struct {
	run
	sentAt Instant
	fate   fate
	resent bool // so an ACK may be for an earlier copy
}

// A scoreboard says what became of everything from snd.una to snd.nxt. A
// connection has none while that was sent at one time and nothing is known of it.
type scoreboard struct {
	spans        []span // in order, without gaps; a part of memory
	memory       []span
	sacked, lost int // bytes
	charged      int // to the pool, for memory
	cramped      bool
	rack         rack
	prr          prr
}

// scoreboard returns the connection's, and makes it if need be. Something must be outstanding.
func (c *Conn) scoreboard() *scoreboard {
	r, snd := &c.recovery, &c.snd
	if r.board == nil {
		r.board = c.stack.pool.getBoard()
		r.board.rack.furthest = snd.una
		r.board.insert(0, span{run: run{snd.una, snd.nxt}, sentAt: snd.sentAt, resent: snd.resent})
	}
	r.board.charge(&c.stack.pool)
	return r.board
}

// charge counts the scoreboard against the budget: a peer that SACKs single bytes makes it far larger than the data.
func (b *scoreboard) charge(p *pool) {
	owed := 0
	if len(b.spans) > freeSpans || b.charged > 0 {
		owed = len(b.memory) * spanBytes
	}
	p.lent, b.charged, b.cramped = p.lent+owed-b.charged, owed, p.nearlySpent()
}

func (b *scoreboard) full() bool {
	return len(b.spans) >= maxSpans || b.cramped && len(b.spans) >= freeSpans
}

func (c *Conn) releaseScoreboard() {
	r, p := &c.recovery, &c.stack.pool
	r.alarmAt = Never
	b := r.board
	if b == nil {
		return
	}
	p.lent -= b.charged
	if len(p.spareBoards) < maxSpareBoards {
		*b = (scoreboard{memory: b.memory})
		if len(b.memory) > maxSpareSpans {
			b.memory = nil
		}
		p.spareBoards = append(p.spareBoards, b)
	}
	r.board = nil
}

func (p *pool) getBoard() *scoreboard {
	last := len(p.spareBoards) - 1
	if last < 0 {
		return new(scoreboard)
	}
	b := p.spareBoards[last]
	p.spareBoards = p.spareBoards[:last]
	return b
}

// insert uses again the room that ACKs have freed at the front.
func (b *scoreboard) insert(i int, s span) {
	if n := len(b.spans); n == cap(b.spans) {
		if 2*n >= len(b.memory) {
			b.memory = make([]span, max(2*len(b.memory), 8))
		}
		b.spans = b.memory[:copy(b.memory, b.spans)]
	}
	b.spans = slices.Insert(b.spans, i, s)
}

func (b *scoreboard) count(f fate, bytes int) {
	switch f {
	case sacked:
		b.sacked += bytes
	case lost:
		b.lost += bytes
	}
}

func (b *scoreboard) setFate(s *span, f fate) {
	b.count(s.fate, -s.len())
	b.count(f, s.len())
	s.fate = f
}

// find returns the index of the first span that ends after at.
func (b *scoreboard) find(at seq) int {
	return sort.Search(len(b.spans), func(i int) bool { return b.spans[i].end.after(at) })
}

// split cuts span i in two, unless the scoreboard is full.
func (b *scoreboard) split(i int, at seq) bool {
	if b.full() {
		return false
	}
	b.insert(i, b.spans[i])
	b.spans[i].end, b.spans[i+1].start = at, at
	return true
}

// join makes one span of i and the one before it, if nothing tells them apart.
func (b *scoreboard) join(i int) bool {
	if i == 0 || i >= len(b.spans) {
		return false
	}
	first, second := &b.spans[i-1], &b.spans[i]
	if first.fate != second.fate || first.fate != sacked && (first.sentAt != second.sentAt || first.resent != second.resent) {
		return false
	}
	first.end = second.end
	b.spans = slices.Delete(b.spans, i, i+1)
	return true
}

// sent appends what has gone out from snd.nxt on.
func (b *scoreboard) sent(s span) {
	last := &b.spans[len(b.spans)-1]
	switch {
	case last.fate == flying && last.sentAt == s.sentAt && last.resent == s.resent:
		last.end = s.end
	case b.full():
		b.setFate(last, flying)
		last.end, last.sentAt, last.resent = s.end, s.sentAt, true
	default:
		b.insert(len(b.spans), s)
	}
}

// resent notes that a part of one span has gone out again. If the scoreboard
// is full, the rest of the span counts as sent too, and is found lost later.
func (b *scoreboard) resent(part run, now Instant) {
	i := b.find(part.start)
	if b.spans[i].start != part.start && b.split(i, part.start) {
		i++
	}
	if b.spans[i].end != part.end {
		b.split(i, part.end)
	}
	s := &b.spans[i]
	b.setFate(s, flying)
	// The clock may not have moved since the segments that showed the loss were sent.
	s.sentAt, s.resent = max(now, b.rack.sentAt+1), true
	b.join(i)
}

// acknowledge drops what lies before una.
func (b *scoreboard) acknowledge(una seq, d *delivery) {
	for len(b.spans) > 0 && b.spans[0].start.before(una) {
		part := b.spans[0]
		if part.end.after(una) {
			part.end, b.spans[0].start = una, una
		} else {
			b.spans = b.spans[1:]
		}
		if b.count(part.fate, -part.len()); part.fate != sacked {
			b.rack.delivered(part, d)
		}
	}
}

// sack takes a block that lies within the scoreboard.
func (b *scoreboard) sack(block run, d *delivery) {
	for i := b.find(block.start); i < len(b.spans) && b.spans[i].start.before(block.end); i++ {
		switch s := b.spans[i]; {
		case s.fate == sacked:
		case s.start.before(block.start):
			b.split(i, block.start) // the second half is next
		case !s.end.after(block.end) || b.split(i, block.end):
			b.rack.delivered(b.spans[i], d)
			b.setFate(&b.spans[i], sacked)
			if b.join(i + 1); b.join(i) {
				i--
			}
		}
	}
}

// reneged reports whether the peer has dropped data that it had reported (RFC 2018 section 8).
func (b *scoreboard) reneged() bool { return b.spans[0].fate == sacked }

// loseAll believes the SACKs through a timeout, as Linux does, unless the peer has reneged.
func (b *scoreboard) loseAll() {
	reneged := b.reneged()
	for i := range b.spans {
		if s := &b.spans[i]; reneged || s.fate != sacked {
			b.setFate(s, lost)
		}
	}
}

func (b *scoreboard) forgiveLost() {
	for i := 0; b.lost > 0; i++ {
		if s := &b.spans[i]; s.fate == lost {
			b.setFate(s, flying)
		}
	}
}

// truncate forgets what lies from end on, which is not everything.
func (b *scoreboard) truncate(end seq) {
	i := b.find(end - 1)
	for _, s := range b.spans[i+1:] {
		b.count(s.fate, -s.len())
	}
	last := &b.spans[i]
	b.count(last.fate, -last.end.since(end))
	last.end, b.spans = end, b.spans[:i+1]
}
