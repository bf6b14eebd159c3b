package tcpip

import "math/bits"

// All of a stack's queues draw on one budget. Once half is lent, each may hold
// only a share of what is left, so they slow down together and leave room for newcomers.
const (
	// DefaultBudget is that of a stack whose Config names none.
	DefaultBudget = 256 << 20
	shareDivisor  = 1024
	// minShare is what a queue may hold whatever the others do, so that none waits for another.
	minShare = 4 << 10
)

func (p *pool) short() bool       { return p.lent >= p.budget/2 }
func (p *pool) nearlySpent() bool { return p.lent >= p.budget-p.budget/8 }

// share returns how much a queue may hold just now, whatever its own limit.
func (c *Conn) share() int {
	if !c.stack.pool.short() {
		return 2 * maxBuffer
	}
	return c.stack.shortShare()
}

// shortShare is the size of a ring, and has room for a whole segment.
func (s *Stack) shortShare() int {
	fair := max((s.pool.budget-s.pool.lent)/shareDivisor, minShare)
	return max(1<<(bits.Len(uint(fair))-1), ringSize(s.link.MTU))
}

func (c *Conn) sendLimit() int { return min(int(c.snd.limit), c.share()) }

// mayHoldEarly keeps a few early bytes from taking a large ring, once memory is short.
func (c *Conn) mayHoldEarly(extent int) bool { return extent <= max(len(c.rcv.data.ring), c.share()) }

// affordable returns the part of some data in order that there is memory for.
// Windows are offered without memory behind them, and are honoured until the
// budget is spent. Then the window is taken back, as in Linux, so that the peer
// waits for it and does not time out.
func (c *Conn) affordable(data []byte, fin bool) ([]byte, bool) {
	r, p := &c.rcv, &c.stack.pool
	room := max(len(r.data.ring), c.share()) - r.data.length
	if len(data) <= room || p.lent+ringSize(r.data.length+len(data)) <= p.budget {
		return data, fin
	}
	c.stack.drop(DropNoMemory)
	r.squeezed = true
	c.ackSoon()
	return data[:room], false
}

// squeezedWindow is the window field while it says less than was once offered.
// Segments up to the former edge stay acceptable, since they carry ACKs.
func (c *Conn) squeezedWindow() uint16 {
	r := &c.rcv
	free, _ := c.widerWindow()
	if free < min(c.mss(), r.limit/2, c.share()/2) {
		return 0
	}
	r.squeezed = free < r.offered()
	return uint16(free >> r.scale)
}

// oversized reports whether a queue has mostly drained, and should move to a smaller
// ring. One that never quite empties would otherwise keep its largest.
func (c *Conn) oversized(b *buffer) bool {
	return len(b.ring) > c.share() && int(b.extent) <= len(b.ring)/4
}

func (c *Conn) relieveReceiveQueue() {
	if b, p := &c.rcv.data, &c.stack.pool; c.oversized(b) {
		b.move(p, p.get(int(b.extent)))
	}
}

func (c *Conn) relieveSendQueue() {
	if b, p := &c.snd.data.own, &c.stack.pool; c.oversized(b) {
		b.move(p, p.getShared(int(b.extent)))
		c.recordWritten()
	}
}
