//go:build ignore

package record

import (
	"slices"
	"time"

	"github.com/duet/duet/internal/finisher/connmem"
)

// A stack with a Memory keeps a record of each connection there, from its first SYN until
// TIME-WAIT, for whoever adopts it once the process has ended. A record may be behind in
// what the peer has acknowledged. It is never behind in what the user was told is written,
// nor in what the peer was told has arrived.

// resetCauses are why a connection would be reset if the process ended, beside unread data and an unfinished handshake.
type resetCauses uint8

const (
	askedToReset resetCauses = 1 << iota
	unaccepted
	// unrecorded is for a queue that is not all in shared memory.
	unrecorded
)

// SetResetOnExit says whether the connection is reset if the process ends, as with SO_LINGER
// and a time of zero. Otherwise it sends what is queued and then a FIN.
func (c *Conn) SetResetOnExit(reset bool) { c.setResetCause(askedToReset, reset) }

func (c *Conn) setResetCause(cause resetCauses, holds bool) {
	c.resetCauses &^= cause
	if holds {
		c.resetCauses |= cause
	}
	c.recordFlags()
}

func (c *Conn) itsRecord() *connmem.Record { return c.stack.pool.arena.Record(c.record) }

// openRecord records what is known so far of a connection whose stream begins at start.
// One to the stack itself needs none: both ends go together.
func (c *Conn) openRecord(start seq) {
	if arena := c.stack.pool.arena; c.record == 0 && arena != nil && c.path.hop != nil {
		c.record = arena.NewRecord()
	}
	if c.record != 0 {
		c.describe(start)
		c.recordFlags()
	}
}

func (c *Conn) describe(start seq) {
	ends := connmem.Ends{Local: c.LocalAddr(), Remote: c.RemoteAddr(), MSS: c.snd.peerMSS, Scale: c.snd.scale}
	if c.rcv.scale == 0 {
		ends.Scale = connmem.NoScale
	}
	c.itsRecord().Describe(ends, uint32(start))
	c.itsRecord().SetReceived(c.received())
	c.recordStampOffset()
	c.recorded = flagIf(c.recovery.sack, connmem.SACK) | flagIf(c.stamps.enabled, connmem.Timestamps)
}

func flagIf(holds bool, flag connmem.Flags) connmem.Flags {
	if holds {
		return flag
	}
	return 0
}

// recordFlags follows any change that may bear on them.
func (c *Conn) recordFlags() {
	c.recorded = c.recorded&^(connmem.Reset|connmem.FinAcked) | connmem.Live |
		flagIf(c.state == FinWait2 && c.resetCauses&unrecorded == 0, connmem.FinAcked) |
		flagIf(c.resetCauses != 0 || c.state.Opening(), connmem.Reset)
	c.recordUnread()
}

// recordUnread is recordFlags when only the receive queue has changed.
func (c *Conn) recordUnread() {
	if c.record != 0 {
		c.itsRecord().SetFlags(c.recorded | flagIf(c.rcv.data.length > 0, connmem.Reset))
	}
}

func (c *Conn) received() uint32 {
	if c.rcv.finished {
		return uint32(c.rcv.nxt - 1)
	}
	return uint32(c.rcv.nxt)
}

// recordReceived comes before the ACK of data or a FIN. The data is marked as unread
// before it counts as received, and the FIN counts only after all the data.
func (c *Conn) recordReceived() {
	if c.record == 0 {
		return
	}
	r := c.itsRecord()
	r.SetFlags(c.recorded | flagIf(c.rcv.data.length > 0, connmem.Reset))
	r.SetReceived(c.received())
	if c.rcv.finished {
		c.recorded |= connmem.PeerFinished
		c.recordUnread()
	}
}

// recordStampOffset allows for a clock that has been moved ahead of the stack's.
func (c *Conn) recordStampOffset() {
	if c.record != 0 {
		c.itsRecord().SetStampOffset(c.stampNow() - uint32(time.Duration(c.stack.now).Milliseconds()))
	}
}

func (c *Conn) recordOrphaned(at Instant) {
	if c.record != 0 {
		c.itsRecord().SetOrphanedAt(time.Duration(at))
		c.recorded |= connmem.Orphaned
		c.recordFlags()
	}
}

func (c *Conn) queueFrom(start seq) connmem.Queue {
	q := &c.snd.data
	return connmem.Queue{Ring: q.own.ring, Head: int(q.own.head), Start: uint32(start), End: uint32(start.add(q.length))}
}

// recordWritten follows a write, or a move to another ring. The pool must not have been used since.
func (c *Conn) recordWritten() {
	q, arena := &c.snd.data, c.stack.pool.arena
	switch {
	case c.record == 0 || c.resetCauses&unrecorded != 0:
	case q.loans != nil:
		c.recordLoans(c.snd.una)
	case arena.Holds(q.own.ring):
		arena.Extend(c.record, q.own.ring, uint32(c.snd.una)-uint32(q.own.head), uint32(c.snd.una.add(q.length)))
	default:
		c.forgetQueue()
	}
}

// recordAcked follows the dropping of the bytes before start. The pool must not have been used since.
func (c *Conn) recordAcked(start seq, hadLoans bool) {
	switch {
	case c.record == 0:
	case c.resetCauses&unrecorded != 0:
		c.itsRecord().Empty(uint32(start))
		c.setResetCause(unrecorded, c.snd.data.length > 0)
	case !hadLoans:
		c.itsRecord().SetStart(uint32(start))
	case c.snd.data.loans == nil:
		c.stack.pool.arena.EndLoans(c.record, c.queueFrom(start))
	default:
		c.recordLoans(start)
	}
}

func (c *Conn) recordLoans(start seq) {
	p, l, loans := &c.stack.pool, c.snd.data.loans, c.snd.data.borrowed()
	if ring := c.snd.data.own.ring; ring != nil && !p.arena.Holds(ring) {
		c.forgetQueue()
		return
	}
	if l.table == nil {
		l.table = p.getShared(connmem.TableSize)
		// Only an adopted queue can start with loans from the heap.
		if !p.arena.Holds(l.table) || slices.ContainsFunc(loans, func(l connmem.Loan) bool { return l.Hold == nil }) {
			c.forgetQueue()
			return
		}
	}
	l.secondHalf = !l.secondHalf
	p.arena.SetLoans(c.record, c.queueFrom(start), loans, l.table, l.secondHalf)
}

// forgetQueue lasts until the queue is empty. A stream that would be cut short must not end in a FIN.
func (c *Conn) forgetQueue() {
	c.setResetCause(unrecorded, true)
	c.itsRecord().Empty(uint32(c.snd.una))
}

// recordReset comes before a reset is staged, and gives up the record, if there is one, which would now repeat it.
func (c *Conn) recordReset() connmem.RecordID {
	record := c.record
	if record != 0 {
		c.forgetQueue()
		c.record = 0
	}
	return record
}

// endRecord comes before the queue's memory is let go of.
func (c *Conn) endRecord() {
	if c.record != 0 {
		c.stack.pool.arena.FreeRecord(c.record)
		c.record = 0
	}
}
