package tcpip

import (
	"container/list"
	"time"
)

// An orphan is a connection that its user has closed, and that has yet to reach TIME-WAIT or its end.
const (
	// maxOrphans bounds them. The oldest is ended first, so that stalled ones cannot cost new ones their answers.
	maxOrphans = 1 << 16
	// orphanLife is how long one may go on sending, however slowly its peer opens the window.
	orphanLife = 15 * time.Minute
	// orphanFinWait is how long it then waits for the peer's FIN.
	orphanFinWait = 60 * time.Second
	// orphanStall is after how many timeouts or window probes in a row it gives up memory that others need.
	orphanStall = 5
)

// An orphanList holds a stack's orphans, the oldest first.
type orphanList struct {
	conns     list.List
	unbounded bool
}

// Drain says that every connection is about to be closed, and no more opened. The bound on closed connections then no longer applies.
func (s *Stack) Drain() { s.orphans.unbounded = true }

func (o *orphanList) add(c *Conn) {
	if o.conns.Len() >= maxOrphans && !o.unbounded {
		evict(o.conns.Front().Value.(*Conn))
	}
	now := c.stack.clock.Now()
	c.orphan, c.closeAt = o.conns.PushBack(c), now.Add(orphanLife)
	c.record.OnOrphaned(c.stack.pool.Arena(), now)
}

func (o *orphanList) remove(c *Conn) {
	if c.orphan != nil {
		o.conns.Remove(c.orphan)
		c.orphan = nil
	}
}

// evict ends an orphan to keep a bound.
func evict(c *Conn) {
	c.stack.stats.Evictions++
	c.abandon()
}

// isStalledOrphan reports whether c is an orphan that makes no progress, and holds memory while that runs out.
func isStalledOrphan(c *Conn) bool {
	stalled := max(c.snd.Timeouts(), int(c.snd.Flight().WindowBackoff())) >= orphanStall
	return c.orphaned && c.snd.Queue().Len() > 0 && stalled && c.stack.pool.NearlySpent()
}
