package ring

import "github.com/duet/duet/internal/system/prefetch"

// A Reader is the receiving end of a ring.
type Reader struct {
	view
	lines cacheLines
	head  cursor
	// open is false from when this end has sealed the ring, whatever the peer then stores.
	open bool
	seen [2]uint32
	// used says that the ring has had bytes since it was opened. The carrier's count then stays as it is until the seal.
	used bool
	// backlog counts the bytes that the carrier had been given when the ring was opened. The writer
	// may not have published them, if they followed the ring's last bytes and it has slept since.
	backlog uint32
}

// Pending says what comes next in the stream.
type Pending struct {
	// Owed bytes must first be read from the carrier. Buffered bytes then follow in the ring.
	Owed, Buffered int
	// Open says that whatever follows those will be announced in the ring too.
	Open bool
}

// Open lets the writer use the ring, which must be empty. It reports false if the writer has ended, or has not begun.
func (r *Reader) Open() bool {
	if r.load(joinedAt) == 0 {
		return false
	}
	r.backlog, r.used = r.load(carrierAllAt), false
	r.open = r.swapState(uint32(r.head), uint32(r.head)|flagOpen)
	return r.open
}

// Seal makes the writer go back to the carrier. What it has written stays to be read. It reports false if the peer prevented that.
func (r *Reader) Seal() bool {
	if r.seal(0) {
		r.open = false
	}
	return !r.open
}

// Look is given the number of bytes that have been read from the carrier. It reports false if the writer's position is impossible.
func (r *Reader) Look(carrierRead uint32) (_ Pending, ok bool) {
	state := r.load(stateAt) // first, so that the count covers all that precedes these bytes
	sent := r.seen[1]
	if !r.used || state&flagOpen == 0 {
		sent = r.load(carrierSentAt)
	}
	r.seen = [2]uint32{state, sent}
	tail := cursor(state & cursorMask)
	r.head = r.head.following(tail)
	p := Pending{Owed: int(max(int32(sent-carrierRead), int32(r.backlog-carrierRead), 0)), Buffered: tail.since(r.head), Open: r.open && state&flagOpen != 0}
	r.used = r.used || p.Buffered > 0
	return p, p.Buffered <= Size
}

// Peek fills p, which must be no longer than Look found buffered.
func (r *Reader) Peek(p []byte) {
	prefetch.ToWrite(r.lines.outgoingState, 1) // no sooner, since a peer that polls it would take it back
	first := min(len(p), Size-r.head.offset())
	_ = r.cache.FetchZeroCopy(p[:first], r.data, r.head.offset())
	_ = r.cache.FetchZeroCopy(p[first:], r.data, 0)
	r.cache.End()
}

// Discard gives the room of n bytes back to the writer.
func (r *Reader) Discard(n int) {
	r.head = r.head.add(n)
	r.store(headAt, uint32(r.head))
}

// ReportCarrier shows a writer which waits for room that this end is still busy with the bytes that it owes.
func (r *Reader) ReportCarrier(carrierRead uint32) { r.store(carrierReadAt, carrierRead) }

// Unread returns the bytes in the ring.
func (r *Reader) Unread() int { return min(cursor(r.load(stateAt)&cursorMask).since(r.head), Size) }

// WriterEnded reports whether the writer has called [Writer.End].
func (r *Reader) WriterEnded() bool { return r.load(stateAt)&flagEnded != 0 }

// Mark returns what the last Look saw.
func (r *Reader) Mark() Mark { return Mark{r.control, stateAt, r.seen, &r.lines, r.head} }
