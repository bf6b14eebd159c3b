package record

import (
	"slices"
	"time"

	"github.com/duet/duet/internal/finisher/connmem"
	"github.com/duet/duet/tcpip/internal/buffer"
	"github.com/duet/duet/tcpip/internal/clock"
	"github.com/duet/duet/tcpip/internal/segment"
)

// A Cause is a reason why the connection would be reset, and not closed, if the process ended now.
// Unread data is one too; see [Writer.SetUnread].
type Cause uint8

const (
	// Asked means that the application wants a reset.
	Asked Cause = 1 << iota
	// Unaccepted means that the application has not yet taken the connection from its listener.
	Unaccepted
	// Opening means that the handshake has not ended.
	Opening
	// unrecorded means that the send queue is not all in shared memory.
	unrecorded
)

// A Writer writes one connection's record, which it never reads back. While it
// has no record, it only remembers the causes of a reset and whether our FIN is acknowledged.
type Writer struct {
	id       connmem.RecordID // zero if there is no record
	flags    connmem.Flags    // those of the record, but for unread data
	causes   Cause
	unread   bool
	finAcked bool
}

// A Description is what a record says of a connection whose send queue is empty.
type Description struct {
	connmem.Ends
	// Start is the sequence number of the next byte to be queued.
	Start segment.Seq
	// Received is the peer's next sequence number, not counting its FIN.
	Received                       segment.Seq
	StampOffset                    uint32
	SACK, Timestamps, PeerFinished bool
}

// Active reports whether there is a record.
func (w *Writer) Active() bool { return w.id != 0 }

// Allocate makes a record unless there is one, and reports whether there is one now. The arena may be nil or full.
func (w *Writer) Allocate(a *connmem.Arena) bool {
	if w.id == 0 && a != nil {
		w.id = a.NewRecord()
	}
	return w.id != 0
}

// Describe fills in an allocated record. A reader ignores a new record until its flags are next
// written, by [Writer.Set] or [Writer.OnOrphaned].
func (w *Writer) Describe(a *connmem.Arena, d Description) {
	r := a.Record(w.id)
	r.Describe(d.Ends, uint32(d.Start))
	r.SetReceived(uint32(d.Received))
	r.SetStampOffset(d.StampOffset)
	w.flags = flagIf(d.SACK, connmem.SACK) | flagIf(d.Timestamps, connmem.Timestamps) | flagIf(d.PeerFinished, connmem.PeerFinished)
}

func flagIf(holds bool, flag connmem.Flags) connmem.Flags {
	if holds {
		return flag
	}
	return 0
}

// Set says whether a cause of a reset holds.
func (w *Writer) Set(a *connmem.Arena, cause Cause, holds bool) {
	w.causes &^= cause
	if holds {
		w.causes |= cause
	}
	w.updateFlags(a)
}

// OnFINAcked records that the peer has the whole stream.
func (w *Writer) OnFINAcked(a *connmem.Arena) {
	w.finAcked = true
	w.updateFlags(a)
}

func (w *Writer) updateFlags(a *connmem.Arena) {
	w.flags = w.flags&^(connmem.Reset|connmem.FinAcked) | connmem.Live |
		flagIf(w.finAcked && w.causes&unrecorded == 0, connmem.FinAcked) | flagIf(w.causes != 0, connmem.Reset)
	w.SetUnread(a, w.unread)
}

// SetUnread says whether the receive queue has data.
func (w *Writer) SetUnread(a *connmem.Arena, unread bool) {
	if w.id != 0 {
		w.unread = unread
		a.Record(w.id).SetFlags(w.flags | flagIf(unread, connmem.Reset))
	}
}

// OnReceived must come before the ACK of data or a FIN. The data is marked as unread
// before it counts as received, and the FIN counts only after all the data.
func (w *Writer) OnReceived(a *connmem.Arena, received segment.Seq, unread, finished bool) {
	if w.id == 0 {
		return
	}
	r := a.Record(w.id)
	w.unread = unread
	r.SetFlags(w.flags | flagIf(unread, connmem.Reset))
	r.SetReceived(uint32(received))
	if finished {
		w.flags |= connmem.PeerFinished
		w.SetUnread(a, unread)
	}
}

// SetStampOffset must come before a segment is sent whose timestamp has jumped ahead of the stack's clock.
func (w *Writer) SetStampOffset(a *connmem.Arena, offset uint32) {
	if w.id != 0 {
		a.Record(w.id).SetStampOffset(offset)
	}
}

// OnOrphaned records when the application closed the connection.
func (w *Writer) OnOrphaned(a *connmem.Arena, at clock.Instant) {
	if w.id != 0 {
		a.Record(w.id).SetOrphanedAt(time.Duration(at))
		w.flags |= connmem.Orphaned
		w.updateFlags(a)
	}
}

// OnWritten follows a write to a queue that begins at start, or the queue's move
// to other memory. No buffer may have been taken from the pool since.
func (w *Writer) OnWritten(p *buffer.Pool, q *buffer.SendQueue, start segment.Seq) {
	a := p.Arena()
	switch ring, head := q.Memory(); {
	case w.id == 0 || w.causes&unrecorded != 0:
	case q.HasBlobs():
		w.recordBlobs(p, q, start)
	case a.Holds(ring):
		a.Extend(w.id, ring, uint32(start)-uint32(head), uint32(start.Add(q.Len())))
	default:
		w.ForgetQueue(a, start)
	}
}

// OnAcked follows the dropping of the bytes before start. No buffer may have been taken from the pool since.
func (w *Writer) OnAcked(p *buffer.Pool, q *buffer.SendQueue, start segment.Seq, hadBlobs bool) {
	switch a := p.Arena(); {
	case w.id == 0:
	case w.causes&unrecorded != 0:
		a.Record(w.id).Empty(uint32(start))
		w.Set(a, unrecorded, q.Len() > 0)
	case !hadBlobs:
		a.Record(w.id).SetStart(uint32(start))
	case !q.HasBlobs():
		a.EndBlobRefs(w.id, queueAt(q, start))
	default:
		w.recordBlobs(p, q, start)
	}
}

func queueAt(q *buffer.SendQueue, start segment.Seq) connmem.Queue {
	ring, head := q.Memory()
	return connmem.Queue{Ring: ring, Head: head, Start: uint32(start), End: uint32(start.Add(q.Len()))}
}

func (w *Writer) recordBlobs(p *buffer.Pool, q *buffer.SendQueue, start segment.Seq) {
	a, refs := p.Arena(), q.BlobRefs()
	if ring, _ := q.Memory(); ring != nil && !a.Holds(ring) {
		w.ForgetQueue(a, start)
		return
	}
	table, secondHalf, fresh := q.NextTable(p)
	// Only an adopted queue can start with blobs that are on the heap.
	if fresh && (!a.Holds(table) || slices.ContainsFunc(refs, func(ref connmem.BlobRef) bool { return ref.Hold == nil })) {
		w.ForgetQueue(a, start)
		return
	}
	a.SetBlobRefs(w.id, queueAt(q, start), refs, table, secondHalf)
}

// ForgetQueue leaves the send queue out of the record until the queue is next empty. Meanwhile
// the record asks for a reset, because a stream that would be cut short must not end in a FIN.
func (w *Writer) ForgetQueue(a *connmem.Arena, start segment.Seq) {
	if w.id != 0 {
		w.Set(a, unrecorded, true)
		a.Record(w.id).Empty(uint32(start))
	}
}

// DetachForReset must come before a reset is staged. It leaves a record that would repeat the reset, and
// returns it for the caller to free once the reset has left the process. It returns zero if there is no record.
func (w *Writer) DetachForReset(a *connmem.Arena, start segment.Seq) connmem.RecordID {
	w.ForgetQueue(a, start)
	id := w.id
	w.id = 0
	return id
}

// Free ends the record. It must come before the send queue's memory is released.
func (w *Writer) Free(a *connmem.Arena) {
	if w.id != 0 {
		a.FreeRecord(w.id)
		w.id = 0
	}
}
