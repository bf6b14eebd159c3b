package recovery

import (
	"github.com/duet/duet/tcpip/internal/buffer"
	"github.com/duet/duet/tcpip/internal/clock"
	"github.com/duet/duet/tcpip/internal/segment"
)

// maxSpareBoards bounds the empty scoreboards that a stack keeps, and maxSpareSpans the room in each.
const (
	maxSpareBoards = 1 << 10
	maxSpareSpans  = 512
)

// A Pool reuses the scoreboards of a stack's connections, and counts large ones against its memory budget.
type Pool struct {
	budget *buffer.Pool
	spare  []*scoreboard
}

// NewPool returns a pool that counts against the budget of some buffers.
func NewPool(budget *buffer.Pool) Pool { return Pool{budget: budget} }

func (p *Pool) get() *scoreboard {
	last := len(p.spare) - 1
	if last < 0 {
		return new(scoreboard)
	}
	b := p.spare[last]
	p.spare = p.spare[:last]
	return b
}

func (p *Pool) put(b *scoreboard) {
	p.budget.Charge(-b.charged)
	if len(p.spare) < maxSpareBoards {
		*b = scoreboard{memory: b.memory}
		if len(b.memory) > maxSpareSpans {
			b.memory = nil
		}
		p.spare = append(p.spare, b)
	}
}

// charge counts a scoreboard against the budget, because a peer that SACKs single bytes makes it far larger than the data.
func (p *Pool) charge(b *scoreboard) {
	owed := 0
	if len(b.spans) > freeSpans || b.charged > 0 {
		owed = len(b.memory) * spanBytes
	}
	b.memoryShort = p.budget.NearlySpent()
	p.budget.Charge(owed - b.charged)
	b.charged = owed
}

// scoreboard returns the connection's, and makes it if need be. Something must be outstanding.
func (t *Tracker) scoreboard(p *Pool) *scoreboard {
	if t.board == nil {
		t.board = p.get()
		t.board.rack.furthest = t.una
		t.board.insert(0, span{Range: segment.Range{Start: t.una, End: t.nxt}, sentAt: t.sentAt, resent: t.resent})
	}
	p.charge(t.board)
	return t.board
}

// ReleaseScoreboard forgets what the peer has SACKed, and stops the alarm. Nothing may stay outstanding.
func (t *Tracker) ReleaseScoreboard(p *Pool) {
	t.alarmAt = clock.Never
	if t.board != nil {
		p.put(t.board)
		t.board = nil
	}
}
