package buffer

const (
	// minHeld is the least data that is cheaper to keep track of than to copy.
	minHeld = 1 << 10
	// maxHeld bounds the pieces that wait in the link's memory. More are copied.
	maxHeld = 64
)

// heldData is received data that is still in the link's frames. Each piece has
// its room in a ring and counts as being there, but is copied in only
// if the frames must go back before the application has read it.
type heldData struct {
	allowed bool
	count   int
	pieces  [maxHeld]heldPiece // in order of arrival
}

type heldPiece struct {
	ring   *Ring
	offset int
	data   []byte
}

// AllowHolding says whether [Ring.Store] may leave data where it is, until ReleaseHeld.
func (p *Pool) AllowHolding(allowed bool) { p.held.allowed = allowed }

// ReleaseHeld copies the held data that has not been read into its rings.
func (p *Pool) ReleaseHeld() {
	for i := range p.held.count {
		piece := &p.held.pieces[i]
		// A connection that has closed may have dropped its queue.
		if len(piece.data) > 0 && piece.ring.length > 0 {
			piece.ring.Place(p, piece.offset, piece.data)
		}
		*piece = heldPiece{}
	}
	p.held.count = 0
}

// bytesOf returns how many of a ring's bytes are held.
func (h *heldData) bytesOf(b *Ring) (n int) {
	for i := range h.count {
		if h.pieces[i].ring == b {
			n += len(h.pieces[i].data)
		}
	}
	return n
}

// Store puts data behind the bytes that are in order. The caller then calls [Ring.Commit].
func (b *Ring) Store(p *Pool, data []byte) {
	held, length := &p.held, b.length
	if len(data) < minHeld || !held.allowed || held.count == maxHeld {
		b.Place(p, length, data)
		return
	}
	if length+len(data) > len(b.ring) && held.bytesOf(b) == int(b.extent) {
		b.Release(p) // it has nothing to carry over to larger memory
	}
	b.reserve(p, length, len(data))
	b.length = length
	held.pieces[held.count] = heldPiece{b, length, data}
	held.count++
}

// Take moves the first bytes to dst, which is no longer than [Ring.Len].
func (b *Ring) Take(p *Pool, dst []byte) {
	held, filled := &p.held, 0
	for i := range held.count {
		piece := &held.pieces[i]
		if piece.ring != b || len(piece.data) == 0 {
			continue
		}
		if piece.offset < len(dst) {
			if piece.offset > filled {
				b.read(dst[filled:piece.offset], filled)
			}
			n := copy(dst[piece.offset:], piece.data)
			piece.offset, piece.data = piece.offset+n, piece.data[n:]
			filled = piece.offset
		}
		piece.offset -= len(dst)
	}
	if filled < len(dst) {
		b.read(dst[filled:], filled)
	}
	b.discard(p, len(dst))
}

// Peek copies bytes from an offset to dst, and keeps them. They must lie within [Ring.Len].
func (b *Ring) Peek(p *Pool, dst []byte, offset int) {
	p.ReleaseHeld()
	b.read(dst, offset)
}
