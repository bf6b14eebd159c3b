package receiver

import (
	"errors"
	"math"

	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/buffer"
	"github.com/duet/duet/tcpip/internal/clock"
	"github.com/duet/duet/tcpip/internal/drop"
	"github.com/duet/duet/tcpip/internal/segment"
)

// A Receiver is the incoming half of a connection.
type Receiver struct {
	queue      buffer.Ring
	outOfOrder *reassembly   // nil while there is no hole
	duplicate  segment.Range // for the next ACK to report (RFC 2883)

	limit   int32 // of the queue
	ceiling int32 // how far rounding may push the window beyond limit
	read    int32 // by the application, counted as far as that earns a larger share of memory

	nxt     segment.Seq // the next byte in order
	edge    segment.Seq // the furthest that any window has reached
	acked   segment.Seq // what our last ACK said
	tunedTo segment.Seq // nxt at tunedAt

	scale       uint8
	sack        bool
	echo        wire.Flags // ECE, from a router's mark until the peer's CWR
	readerWaits bool       // the last Read found nothing
	limitFixed  bool       // by the application
	finished    bool       // the FIN has come, and all before it
	shrunk      bool       // memory ran out, so we offer less than edge
	ackDue      bool
	interactive bool   // the application answers quickly, so an ACK may wait for the answer
	quickAcks   uint16 // see quickAckSegments

	tunedAt     clock.Instant
	ackAt       clock.Instant // of a delayed ACK
	dataAt      clock.Instant // when data last came
	challengeAt clock.Instant // no challenge ACK is sent before this
}

// Init prepares the receiver of a new connection.
func (r *Receiver) Init() {
	r.ackAt = clock.Never
	r.setLimit(buffer.DefaultLimit)
}

// Synchronize takes the number of the peer's first byte, and the options that both ends have agreed on.
// A window that our SYN has offered stays on offer.
func (r *Receiver) Synchronize(first segment.Seq, scaled, sack bool) {
	r.edge = first.Add(r.Offered())
	r.nxt, r.acked, r.tunedTo, r.sack = first, first, first, sack
	if scaled {
		r.scale = segment.WindowScale
	}
}

// Resume takes the place of Synchronize for a connection that another process opened.
func (r *Receiver) Resume(received segment.Seq, finished, scaled, sack bool) {
	if finished {
		received++
	}
	r.Synchronize(received, scaled, sack)
	r.finished = finished
	// That process is unlikely to have offered more, and any data causes a reset anyway.
	r.Offer(math.MaxUint16)
	if scaled {
		r.Offer(buffer.DefaultLimit)
	}
}

// Options returns what Synchronize was told.
func (r *Receiver) Options() (scaled, sack bool) { return r.scale != 0, r.sack }

// Next returns the sequence number that an ACK would carry.
func (r *Receiver) Next() segment.Seq { return r.nxt }

// DataEnd is Next without the FIN.
func (r *Receiver) DataEnd() segment.Seq {
	if r.finished {
		return r.nxt - 1
	}
	return r.nxt
}

// Buffered returns the number of bytes that can be read.
func (r *Receiver) Buffered() int { return r.queue.Len() }

// Finished reports whether the FIN has come, and all before it.
func (r *Receiver) Finished() bool { return r.finished }

// HasHoles reports whether anything has arrived out of order.
func (r *Receiver) HasHoles() bool { return r.outOfOrder != nil }

// Read fills dst, which is not empty and no longer than Buffered.
func (r *Receiver) Read(p *buffer.Pool, dst []byte) {
	r.queue.Take(p, dst)
	r.read, r.readerWaits = int32(min(int(r.read)+len(dst), buffer.PassedPerByte*buffer.MaxLimit)), false
	if p.Short() {
		r.queue.Shrink(p, r.share(p))
	}
}

// Peek fills dst, which is not empty, from an offset within what is buffered.
func (r *Receiver) Peek(p *buffer.Pool, dst []byte, offset int) { r.queue.Peek(p, dst, offset) }

// OnReadBlocked says that a reader has found nothing.
func (r *Receiver) OnReadBlocked() { r.readerWaits = true }

// Release drops all that has been received. If any of that was unread, the stream no longer counts as finished.
func (r *Receiver) Release(p *buffer.Pool) {
	r.finished = r.finished && r.queue.Len() == 0
	r.queue.Release(p)
	r.outOfOrder = nil
}

// DropOutOfOrder forgets what lies beyond a hole that will never be filled.
func (r *Receiver) DropOutOfOrder(p *buffer.Pool) {
	r.outOfOrder = nil
	r.queue.Truncate(p)
}

// A Kind says what a segment brought.
type Kind uint8

const (
	// Nothing means that the segment was dropped, and changed nothing.
	Nothing Kind = iota
	// Old means that all of it had arrived before. It needs an ACK.
	Old
	// Unwanted means that it has new data, which nobody will read.
	Unwanted
	// OutOfOrder means that it lies beyond a hole. It needs an ACK at once, because the sender counts those (RFC 5681 section 4.2).
	OutOfOrder
	// InOrder means that there is more to read.
	InOrder
	// Last is InOrder for a segment that completes the stream. The caller must then call [Receiver.OnFIN].
	Last
)

// A Result describes what became of a segment.
type Result struct {
	Kind Kind
	// Duplicate says that the next ACK reports a part of it as a duplicate. An ACK has room for only one such report.
	Duplicate bool
	// FillsHole says that there was a hole when it came.
	FillsHole bool
	// Trimmed says that there was no room for all of it. That needs an ACK.
	Trimmed bool
}

// Input takes the data and FIN of a segment that is [Receiver.InWindow]. It refuses new data if closed says that there is no reader.
func (r *Receiver) Input(g *segment.Segment, closed bool, p *buffer.Pool, drops *drop.Counts, now clock.Instant) (result Result) {
	if r.finished && !g.Seq.Before(r.nxt) {
		drops.Add(drop.Unacceptable) // nothing follows a FIN (RFC 9293 section 3.10.7.4, the seventh step)
		return result
	}
	result.FillsHole = r.HasHoles()
	result.Duplicate = (g.Seq != r.nxt || result.FillsHole) && r.NoteDuplicate(g)
	if r.finished || !g.End().After(r.nxt) {
		drops.Add(drop.Unacceptable)
		result.Kind = Old
		return result
	}
	start, data, fin := g.Seq, g.Data, g.Flags.Has(wire.FIN)
	if old := r.nxt.Since(start); old > 0 {
		start, data = r.nxt, data[old:]
	}
	if closed && len(data) > 0 {
		result.Kind = Unwanted
		return result
	}
	gap := start.Since(r.nxt)
	if room := r.Offered() - gap; len(data) > room {
		data, fin, result.Trimmed = data[:room], false, true
		if room == 0 {
			drops.Add(drop.Unacceptable)
		}
	}
	if gap > 0 {
		r.keepOutOfOrder(start, data, fin, p, drops)
		r.quickAcks, result.Kind = quickAckSegments, OutOfOrder
		return result
	}
	if r.queue.Len()+len(data) > max(r.queue.Cap(), buffer.MinShare) {
		// As in Linux, the window is taken back, so that the peer waits for it and does not time out.
		if room := r.Affordable(len(data), p); room < len(data) {
			drops.Add(drop.NoMemory)
			data, fin, result.Trimmed, r.shrunk = data[:room], false, true, true
		}
	}
	if len(data) > 0 {
		r.queue.Store(p, data)
	}
	end := start.Add(len(data))
	if result.FillsHole && !fin {
		end, fin = r.joinOutOfOrder(end)
	}
	r.queue.Commit(end.Since(r.nxt))
	r.nxt, r.dataAt = end, now
	if fin {
		result.Kind = Last
	} else if end != start {
		result.Kind = InOrder
	}
	return result
}

// OnFIN ends the stream.
func (r *Receiver) OnFIN(p *buffer.Pool) {
	r.nxt++
	r.finished = true
	r.DropOutOfOrder(p)
}

// MayCoalesce reports whether segments in order may be taken by Append, and share one ACK.
// After a loss the peer needs an ACK for every second one, and while the window is shrunk, for each.
func (r *Receiver) MayCoalesce() bool { return r.quickAcks == 0 && !r.shrunk }

// Append is a quicker Input for data at Next, while there is no hole. The window and the budget must have room for it.
func (r *Receiver) Append(p *buffer.Pool, data []byte) {
	r.queue.Store(p, data)
	r.queue.Commit(len(data))
	r.nxt += segment.Seq(len(data))
}

// Check returns an error if the receiver's own bookkeeping is inconsistent, which only a bug can cause.
func (r *Receiver) Check() error {
	switch holes := r.outOfOrder; {
	case holes == nil:
	case len(holes.ranges) == 0 && !holes.hasFIN:
		return errors.New("an empty record of holes is kept")
	case len(holes.ranges) > 0 && !holes.ranges[0].Start.After(r.nxt):
		return errors.New("data in order waits for reassembly")
	}
	return r.queue.Check()
}
