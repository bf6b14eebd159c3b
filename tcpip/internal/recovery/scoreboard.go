package recovery

import (
	"errors"
	"slices"
	"sort"

	"github.com/duet/duet/tcpip/internal/clock"
	"github.com/duet/duet/tcpip/internal/congestion"
	"github.com/duet/duet/tcpip/internal/segment"
)

const (
	// MaxSpans bounds a scoreboard. Past it, SACK blocks that would split a
	// span are ignored, and new data shares the last span.
	MaxSpans = 4096
	// freeSpans is the room that a scoreboard has outside the memory budget, and its bound once that is nearly spent.
	freeSpans = 32
	spanBytes = 24
)

type spanState uint8

const (
	inFlight spanState = iota
	sacked
	lost // and not yet sent again
)

// A span is sequence space with one time of sending and one state.
type span struct {
	segment.Range
	sentAt clock.Instant
	state  spanState
	resent bool // so an ACK may be for an earlier copy
}

// A scoreboard says what became of everything from una to nxt. A connection has
// none while all of that was sent at one instant and no ACK has covered only a part of it.
type scoreboard struct {
	spans        []span // in order, without gaps; a part of memory
	memory       []span
	sacked, lost int  // bytes
	charged      int  // to the pool, for memory
	memoryShort  bool // the budget is nearly spent
	rack         rack
	prr          congestion.PRR
}

func (b *scoreboard) full() bool {
	return len(b.spans) >= MaxSpans || b.memoryShort && len(b.spans) >= freeSpans
}

// insert adds a span at index i. It reuses the room that ACKs have freed at the front before it allocates more.
func (b *scoreboard) insert(i int, s span) {
	if n := len(b.spans); n == cap(b.spans) {
		if 2*n >= len(b.memory) {
			b.memory = make([]span, max(2*len(b.memory), 8))
		}
		b.spans = b.memory[:copy(b.memory, b.spans)]
	}
	b.spans = slices.Insert(b.spans, i, s)
}

func (b *scoreboard) count(state spanState, bytes int) {
	switch state {
	case sacked:
		b.sacked += bytes
	case lost:
		b.lost += bytes
	}
}

func (b *scoreboard) setState(s *span, state spanState) {
	b.count(s.state, -s.Len())
	b.count(state, s.Len())
	s.state = state
}

// find returns the index of the first span that ends after at.
func (b *scoreboard) find(at segment.Seq) int {
	return sort.Search(len(b.spans), func(i int) bool { return b.spans[i].End.After(at) })
}

// split cuts span i in two, unless the scoreboard is full.
func (b *scoreboard) split(i int, at segment.Seq) bool {
	if b.full() {
		return false
	}
	b.insert(i, b.spans[i])
	b.spans[i].End, b.spans[i+1].Start = at, at
	return true
}

// join makes one span of i and the one before it, if nothing tells them apart.
func (b *scoreboard) join(i int) bool {
	if i == 0 || i >= len(b.spans) {
		return false
	}
	first, second := &b.spans[i-1], &b.spans[i]
	if first.state != second.state || first.state != sacked && (first.sentAt != second.sentAt || first.resent != second.resent) {
		return false
	}
	first.End = second.End
	b.spans = slices.Delete(b.spans, i, i+1)
	return true
}

// sent appends what has gone out from nxt on.
func (b *scoreboard) sent(s span) {
	last := &b.spans[len(b.spans)-1]
	switch {
	case last.state == inFlight && last.sentAt == s.sentAt && last.resent == s.resent:
		last.End = s.End
	case b.full():
		b.setState(last, inFlight)
		last.End, last.sentAt, last.resent = s.End, s.sentAt, true
	default:
		b.insert(len(b.spans), s)
	}
}

// resent notes that a part of one span has gone out again. If the scoreboard
// is full, the rest of the span counts as sent too, and is found lost later.
func (b *scoreboard) resent(part segment.Range, now clock.Instant) {
	i := b.find(part.Start)
	if b.spans[i].Start != part.Start && b.split(i, part.Start) {
		i++
	}
	if b.spans[i].End != part.End {
		b.split(i, part.End)
	}
	s := &b.spans[i]
	b.setState(s, inFlight)
	// The clock may not have moved since the segments that showed the loss were sent.
	s.sentAt, s.resent = max(now, b.rack.sentAt+1), true
	b.join(i)
}

// acknowledge drops what lies before una.
func (b *scoreboard) acknowledge(una segment.Seq, d *delivery) {
	for len(b.spans) > 0 && b.spans[0].Start.Before(una) {
		part := b.spans[0]
		if part.End.After(una) {
			part.End, b.spans[0].Start = una, una
		} else {
			b.spans = b.spans[1:]
		}
		if b.count(part.state, -part.Len()); part.state != sacked {
			b.rack.delivered(part, d)
		}
	}
}

// sack takes a block that lies within the scoreboard.
func (b *scoreboard) sack(block segment.Range, d *delivery) {
	for i := b.find(block.Start); i < len(b.spans) && b.spans[i].Start.Before(block.End); i++ {
		switch s := b.spans[i]; {
		case s.state == sacked:
		case s.Start.Before(block.Start):
			b.split(i, block.Start) // the second half is next
		case !s.End.After(block.End) || b.split(i, block.End):
			b.rack.delivered(b.spans[i], d)
			b.setState(&b.spans[i], sacked)
			if b.join(i + 1); b.join(i) {
				i--
			}
		}
	}
}

// reneged reports whether the peer has dropped data that it had reported (RFC 2018 section 8).
func (b *scoreboard) reneged() bool { return b.spans[0].state == sacked }

// loseAll marks everything as lost after a timeout. As in Linux, it spares what the peer has SACKed, unless the peer has reneged.
func (b *scoreboard) loseAll() {
	reneged := b.reneged()
	for i := range b.spans {
		if s := &b.spans[i]; reneged || s.state != sacked {
			b.setState(s, lost)
		}
	}
}

func (b *scoreboard) unmarkLost() {
	for i := 0; b.lost > 0; i++ {
		if s := &b.spans[i]; s.state == lost {
			b.setState(s, inFlight)
		}
	}
}

// truncate forgets what lies from end on, which must leave something.
func (b *scoreboard) truncate(end segment.Seq) {
	i := b.find(end - 1)
	for _, s := range b.spans[i+1:] {
		b.count(s.state, -s.Len())
	}
	last := &b.spans[i]
	b.count(last.state, -last.End.Since(end))
	last.End, b.spans = end, b.spans[:i+1]
}

func (b *scoreboard) check(outstanding segment.Range) error {
	at, bytes := outstanding.Start, [lost + 1]int{}
	for _, s := range b.spans {
		if s.Start != at || s.Len() <= 0 {
			return errors.New("the scoreboard has a gap")
		}
		at, bytes[s.state] = s.End, bytes[s.state]+s.Len()
	}
	switch {
	case at != outstanding.End || at == outstanding.Start:
		return errors.New("the scoreboard is not what is outstanding")
	case bytes[sacked] != b.sacked || bytes[lost] != b.lost:
		return errors.New("the scoreboard's sums are wrong")
	case len(b.spans) > MaxSpans:
		return errors.New("the scoreboard overflows")
	}
	return nil
}
