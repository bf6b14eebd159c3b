package ring

const (
	// rewindAfter is the offset past which a writer that finds its ring empty goes back
	// to the start. Small messages then use one or two pages, which stay in the cache.
	rewindAfter = 2 << 10
	// maxPiece is the most bytes that are published at once, so that the reader copies one piece while the writer copies the next.
	maxPiece = 32 << 10
)

// A Writer is the sending end of a ring.
type Writer struct {
	view
	pages         []byte
	tail, head    cursor // the head is as last seen
	carrierSent   uint32 // as published
	carrierRead   uint32 // as seen when the ring was last full
	touched       int
	joined, ended bool
	// wasOpen says that the last write went through, and that this end has not sealed the ring since. The swap finds any other seal.
	wasOpen bool
}

// Write is given the number of bytes that have been written to the carrier. It takes
// as much of p as there is room for. If the ring is not open, the rest must go to the carrier.
func (w *Writer) Write(p []byte, carrierSent uint32) (n int, open bool) {
	if !w.wasOpen && !w.IsOpen() {
		return 0, false
	}
	w.wasOpen = false
	w.publishCarrier(carrierSent)
	for n < len(p) {
		size := min(len(p)-n, maxPiece)
		at := w.tail
		if at.offset() >= rewindAfter || w.room() < size {
			if w.refresh(); w.head == at {
				at = at.rewound()
			} else if size = min(size, w.room()); size == 0 {
				w.carrierRead = w.load(carrierReadAt)
				return n, w.IsOpen()
			}
		}
		size = min(size, Size-at.offset())
		_ = w.cache.Write(w.data, at.offset(), p[n:n+size])
		w.cache.End()
		w.touched = max(w.touched, at.offset()+size)
		if !w.swapState(uint32(w.tail)|flagOpen, uint32(at.add(size))|flagOpen) {
			return n, false
		}
		w.tail, n = at.add(size), n+size
	}
	w.wasOpen = true
	return n, true
}

// IsOpen reports whether the reader has opened the ring, and neither end has sealed it since.
func (w *Writer) IsOpen() bool { return !w.ended && w.load(stateAt) == uint32(w.tail)|flagOpen }

func (w *Writer) refresh()  { w.head = cursor(w.load(headAt)) }
func (w *Writer) room() int { return max(Size-w.tail.since(w.head), 0) }

func (w *Writer) publishCarrier(sent uint32) {
	if sent != w.carrierSent {
		w.carrierSent = sent
		w.store(carrierSentAt, sent)
	}
}

// ReportCarrier follows each write to the carrier, in case the reader has opened the ring meanwhile.
// The ring cannot be opened before the first, since the counts wrap and so zero is no safe guess.
func (w *Writer) ReportCarrier(carrierSent uint32) {
	w.wasOpen = false
	if w.ended {
		return
	}
	w.store(carrierAllAt, carrierSent)
	if w.Unread() == 0 {
		w.publishCarrier(carrierSent)
	}
	if !w.joined {
		w.joined = true
		w.store(joinedAt, 1)
	}
}

// Unread returns the bytes that the reader has yet to take.
func (w *Writer) Unread() int {
	w.refresh()
	return Size - w.room()
}

// Progress returns a value that changes whenever the reader reads.
func (w *Writer) Progress() [2]uint32 { return [2]uint32{w.load(headAt), w.load(carrierReadAt)} }

// Seal must come before any write to the carrier that Write has not asked for.
// An honest reader cannot prevent it, and another only disorders its own stream.
func (w *Writer) Seal() {
	w.wasOpen = false
	w.seal(0)
}

// End seals the ring for good.
func (w *Writer) End() {
	w.ended, w.wasOpen = true, false
	w.seal(flagEnded)
}

// Mark returns what Write saw when it found no room.
func (w *Writer) Mark() Mark {
	return Mark{control: w.control, at: headAt, seen: [2]uint32{uint32(w.head), w.carrierRead}}
}

// Touched returns how many of the ring's bytes have been used since the last Trim.
func (w *Writer) Touched() int { return w.touched }

// Trim has free discard the ring's pages, unless it holds bytes.
func (w *Writer) Trim(free func(pages []byte)) {
	if w.Unread() == 0 {
		free(w.pages)
		w.touched = 0
	}
}
