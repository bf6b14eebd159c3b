package tcpip

import "github.com/duet/duet/internal/finisher/connmem"

// maxUnflushed bounds each of the lists in unflushed.
const maxUnflushed = 1 << 12

// unflushed is what must last until the frames that are staged have left the process.
type unflushed struct {
	blobs   []*connmem.Hold    // whose bytes a link reads from where they are
	records []connmem.RecordID // of connections that have staged a reset
}

// keep reports whether a link may be handed bytes that hold keeps from being freed.
func (u *unflushed) keep(hold *connmem.Hold) bool {
	switch count := len(u.blobs); {
	case hold == nil || count > 0 && u.blobs[count-1] == hold:
	case count == maxUnflushed:
		return false
	default:
		u.blobs = append(u.blobs, hold)
	}
	return true
}

func (u *unflushed) keepRecord(arena *connmem.Arena, id connmem.RecordID) {
	switch {
	case id == 0:
	case len(u.records) == maxUnflushed:
		arena.FreeRecord(id)
	default:
		u.records = append(u.records, id)
	}
}

// Flushed says that every frame staged so far has left the stack's links. A stack that has a Memory, or
// whose link is a driver.Gatherer, needs to be told.
func (s *Stack) Flushed() {
	s.pool.EndLoans()
	if len(s.unflushed.blobs)+len(s.unflushed.records) > 0 {
		s.unflushed.release(s.pool.Arena())
	}
}

func (u *unflushed) release(arena *connmem.Arena) {
	for _, id := range u.records {
		arena.FreeRecord(id)
	}
	clear(u.blobs)
	u.blobs, u.records = u.blobs[:0], u.records[:0]
}
