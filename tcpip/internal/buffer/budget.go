//go:build ignore

package buffer

import (
	"math"
	"math/bits"
)

// All of a stack's queues draw on one budget. Nothing that was acknowledged can
// be dropped again, so a queue that does not drain must be kept small from the
// start: each earns its room by the bytes that have passed through it. Once
// half of the budget is lent, it may also hold only a share of what is left.
const (
	// DefaultBudget is that of a stack whose Config names none.
	DefaultBudget = 256 << 20
	// unreadWindow is the widest window before the program has read much, as in Linux (tcp_rmem in tcp(7)).
	unreadWindow = 128 << 10
	// Any queue may have one part in leastShareDivisor of what is left, and one that has earned it one in mostShareDivisor.
	leastShareDivisor, mostShareDivisor = 1024, 64
	// earningDivisor is how many bytes then earn one of room. A peer's own buffer takes some without a reader.
	earningDivisor = 4
	// minShare is what a queue may hold whatever the others do, so that none waits for another.
	minShare = 4 << 10
)

func (p *pool) short() bool       { return p.lent >= p.budget/2 }
func (p *pool) nearlySpent() bool { return p.lent >= p.budget-p.budget/8 }

func (r *receiver) noteRead(n int) {
	r.read, r.readerWaits = int32(min(int(r.read)+n, earningDivisor*maxBuffer)), false
}

// passedUnit is coarse, since a connection has only one byte to spare for the count.
const passedUnit = 32 << 10

// notePassed is told of n bytes from una on that are now acknowledged.
func (s *sender) notePassed(n int) {
	if units := (int(s.una%passedUnit) + n) / passedUnit; units > 0 {
		s.passed = uint8(min(int(s.passed)+units, math.MaxUint8))
	}
}

// receiveShare returns how much the receive queue may hold just now, whatever its own limit.
func (c *Conn) receiveShare() int {
	switch r := &c.rcv; {
	case c.stack.pool.short():
		return c.stack.shortShare(int(r.read))
	case r.limitFixed:
		return 2 * maxBuffer
	default:
		return max(2*int(r.read), unreadWindow)
	}
}

// sendShare is the same for the send queue.
func (c *Conn) sendShare() int {
	if !c.stack.pool.short() {
		return 2 * maxBuffer
	}
	return c.stack.shortShare(int(c.snd.passed) * passedUnit)
}

// shortShare is for a queue that has passed some bytes on. It is the size of a ring, and has room for a whole segment.
func (s *Stack) shortShare(passed int) int {
	left := s.pool.budget - s.pool.lent
	fair := max(min(passed/earningDivisor, left/mostShareDivisor), left/leastShareDivisor, minShare)
	return max(1<<(bits.Len(uint(fair))-1), ringSize(s.link.MTU))
}

func (c *Conn) sendLimit() int    { return min(int(c.snd.limit), c.sendShare()) }
func (c *Conn) receiveLimit() int { return min(int(c.rcv.limit), c.receiveShare()) }

// mayHoldEarly keeps a few early bytes from taking a large ring, once memory is short.
func (c *Conn) mayHoldEarly(extent int) bool {
	return !c.stack.pool.short() || extent <= max(len(c.rcv.data.ring), c.receiveShare())
}

// affordableRoom returns how many of n more bytes in order there is memory for.
// Windows are offered without memory behind them. They are honoured until a
// quarter of the budget is left, which is kept for the programs that do read.
func (c *Conn) affordableRoom(n int) int {
	r, p := &c.rcv, &c.stack.pool
	ceiling := p.budget - p.budget/4
	if r.readerWaits || r.read >= unreadWindow {
		ceiling = p.budget
	}
	if p.lent+ringSize(r.data.length+n) <= ceiling {
		return n
	}
	return min(n, max(len(r.data.ring), c.stack.shortShare(int(r.read)))-r.data.length)
}

// affordable returns the part of some data in order that there is memory for. If that is not
// all, the window is taken back, as in Linux, so that the peer waits for it and does not time out.
func (c *Conn) affordable(data []byte, fin bool) ([]byte, bool) {
	room := c.affordableRoom(len(data))
	if room == len(data) {
		return data, fin
	}
	c.stack.drop(DropNoMemory)
	c.rcv.squeezed = true
	c.ackSoon()
	return data[:room], false
}

// squeezedWindow is the window field while it says less than was once offered.
// Segments up to the former edge stay acceptable, since they carry ACKs.
func (c *Conn) squeezedWindow() uint16 {
	r := &c.rcv
	free, _ := c.widerWindow()
	if free < min(c.mss(), c.receiveLimit()/2) {
		return 0
	}
	r.squeezed = free < r.offered()
	return uint16(free >> r.scale)
}

// oversized reports whether a queue has mostly drained, and should move to a smaller
// ring. One that never quite empties would otherwise keep its largest.
func (b *buffer) oversized(share int) bool {
	return len(b.ring) > share && int(b.extent) <= len(b.ring)/4
}

func (c *Conn) relieveReceiveQueue() {
	if b, p := &c.rcv.data, &c.stack.pool; b.oversized(c.receiveShare()) {
		b.move(p, p.get(int(b.extent)))
	}
}

func (c *Conn) relieveSendQueue() {
	if b, p := &c.snd.data.own, &c.stack.pool; b.oversized(c.sendShare()) {
		b.move(p, p.getShared(int(b.extent)))
		c.recordWritten()
	}
}
