package tcpip

import (
	"time"

	"github.com/duet/duet/internal/finisher/connmem"
	"github.com/duet/duet/internal/system/fifo"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/clock"
	"github.com/duet/duet/tcpip/internal/drop"
	"github.com/duet/duet/tcpip/internal/ip"
	"github.com/duet/duet/tcpip/internal/segment"
)

const (
	// Resets for segments that belong to no connection are limited to this rate. The burst
	// lets a restarted server answer a backlog's worth of old clients at once.
	resetInterval = 100 * time.Microsecond
	resetBurst    = Backlog
	// maxUnsentResets bounds the resets that wait for room on the link. Past it they are dropped.
	maxUnsentResets = 1 << 16
)

// A resetter sends a stack's resets, which have no connection to repeat them.
type resetter struct {
	stack  *Stack
	limit  clock.RateLimit
	unsent fifo.Queue[*unsentReset]
}

// An unsentReset ends a connection that is already gone. It waits for room on the link,
// because an idle peer would never hear of the end if it were dropped behind other connections' data.
type unsentReset struct {
	path   ip.Path
	header wire.TCPHeader
	record connmem.RecordID // which has a finisher send it, should the process end first
}

// refuse answers a segment that belongs to no connection with a reset, unless it is one.
func (r *resetter) refuse(flow Flow, path *ip.Path, g *segment.Segment) {
	s := r.stack
	if g.Flags.Has(wire.RST) || !r.limit.Allows(s.clock.Now(), resetInterval, resetBurst) {
		return
	}
	h := wire.TCPHeader{SrcPort: flow.LocalPort, DstPort: flow.RemotePort, Flags: wire.RST, Seq: uint32(g.Ack)}
	if !g.Flags.Has(wire.ACK) {
		h.Flags, h.Seq, h.Ack = wire.RST|wire.ACK, 0, uint32(g.End())
	}
	if !s.stageSegment(path, &h, payload{}) {
		s.drops.Add(drop.LinkFull)
	}
}

// reset sends the reset of a connection that is about to end, now or when the link has room.
func (r *resetter) reset(c *Conn) {
	s := r.stack
	id := c.record.DetachForReset(s.pool.Arena(), c.snd.Flight().Una())
	switch {
	case c.send(c.ackSeq(), wire.RST|wire.ACK, payload{}):
	case r.unsent.Len() < maxUnsentResets:
		u := &unsentReset{path: c.path, record: id}
		c.fillHeader(&u.header, c.ackSeq(), wire.RST|wire.ACK)
		r.unsent.Push(u)
		return
	default:
		s.drops.Add(drop.LinkFull)
	}
	s.unflushed.keepRecord(s.pool.Arena(), id)
}

func (r *resetter) waiting() bool { return r.unsent.Len() > 0 }

func (r *resetter) sendWaiting() {
	for s := r.stack; r.waiting(); {
		u := r.unsent.Pop()
		if !s.stageSegment(&u.path, &u.header, payload{}) {
			r.unsent.Push(u)
			return
		}
		s.unflushed.keepRecord(s.pool.Arena(), u.record)
	}
}
