//go:build ignore

package tcpip

import (
	"github.com/duet/duet/internal/finisher/connmem"
	"github.com/duet/duet/nic/wire"
)

// maxUnsentResets bounds the resets that wait for room on the link. Past it they are dropped.
const maxUnsentResets = 1 << 16

// An unsentReset ends a connection that is already gone. Nothing repeats a reset,
// so an idle peer would never hear if one were dropped behind other connections' data.
type unsentReset struct {
	path   path
	header wire.TCPHeader
	record connmem.RecordID // which has a finisher send it, should the process end first
}

// deferReset keeps a reset that the link had no room for, and reports false if too many wait.
func (c *Conn) deferReset(record connmem.RecordID) bool {
	s := c.stack
	if s.unsentResets.Len() == maxUnsentResets {
		return false
	}
	r := &unsentReset{path: c.path, record: record}
	c.fillHeader(&r.header, c.acceptableSeq(), wire.RST|wire.ACK)
	s.unsentResets.Push(r)
	return true
}

func (s *Stack) sendResets() {
	for s.unsentResets.Len() > 0 {
		r := s.unsentResets.Pop()
		if !s.stageSegment(&r.path, &r.header, payload{}) {
			s.unsentResets.Push(r)
			return
		}
		s.unflushed.keepRecord(s.pool.arena, r.record)
	}
}
