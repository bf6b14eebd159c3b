package tcpip

import "time"

// An orphan is a connection that its user has closed, and that has yet to reach TIME-WAIT or its end.
const (
	// maxOrphans bounds them. The oldest makes way, so that stalled ones cannot cost new ones their answers.
	maxOrphans = 1 << 16
	// orphanLife is how long one may go on sending, however its peer plays the window.
	orphanLife = 15 * time.Minute
	// orphanFinWait is how long it then waits for the peer's FIN.
	orphanFinWait = 60 * time.Second
	// orphanStall is after how many timeouts or window probes in a row it gives up memory that others need.
	orphanStall = 5
)

// Drain says that every connection is about to be closed, and no more opened. None then has to make way for another.
func (s *Stack) Drain() { s.overload.draining = true }

func (c *Conn) becomeOrphan() {
	orphans := &c.stack.overload.orphans
	if orphans.Len() >= maxOrphans && !c.stack.overload.draining {
		orphans.Front().Value.(*Conn).evict()
	}
	c.orphan, c.closeAt = orphans.PushBack(c), c.stack.now.add(orphanLife)
	c.recordOrphaned(c.stack.now)
}

func (c *Conn) leaveOrphans() {
	if c.orphan != nil {
		c.stack.overload.orphans.Remove(c.orphan)
		c.orphan = nil
	}
}

func (c *Conn) evict() {
	c.stack.stats.Evictions++
	c.abandon()
}

// hoards reports whether c is an orphan that sits on memory while that runs out.
func (c *Conn) hoards() bool {
	return c.orphaned && c.snd.data.length > 0 && max(c.snd.retries, c.snd.probes) >= orphanStall && c.stack.pool.nearlySpent()
}
