//go:build ignore

package buffer

import "github.com/duet/duet/nic"

const (
	// minHeld is the least data that is cheaper to keep track of than to copy.
	minHeld = 1 << 10
	// maxHeld bounds the pieces that wait in the link's memory. More are copied.
	maxHeld = 64
)

// heldData is received data that is still in the link's frames. Each piece has
// its room in a receive queue and counts as being there, but is copied in only
// if the frames must go back before the application has read it.
type heldData struct {
	allowed bool
	count   int
	pieces  [maxHeld]heldPiece // in order of arrival
}

type heldPiece struct {
	conn   *Conn
	offset int // in its receive queue
	data   []byte
}

// InputHeld is Input, but the stack may go on reading the frames until [Stack.ReleaseHeld].
// Data that is read before then is copied only once.
func (s *Stack) InputHeld(frames []nic.Frame) {
	s.held.allowed = true
	s.Input(frames)
	s.held.allowed = false
}

// ReleaseHeld ends the stack's use of the frames that InputHeld was given.
func (s *Stack) ReleaseHeld() {
	for i := range s.held.count {
		piece := &s.held.pieces[i]
		// A connection that has closed may have dropped its queue.
		if queue := &piece.conn.rcv.data; len(piece.data) > 0 && queue.length > 0 {
			queue.place(&s.pool, piece.offset, piece.data)
		}
		*piece = heldPiece{}
	}
	s.held.count = 0
}

// bytesOf returns how much of a connection's receive queue is held.
func (h *heldData) bytesOf(c *Conn) (n int) {
	for i := range h.count {
		if h.pieces[i].conn == c {
			n += len(h.pieces[i].data)
		}
	}
	return n
}

// store puts data behind what waits to be read. The caller then counts it.
func (c *Conn) store(data []byte) {
	held, pool, queue := &c.stack.held, &c.stack.pool, &c.rcv.data
	length := queue.length
	if len(data) < minHeld || !held.allowed || held.count == maxHeld {
		queue.place(pool, length, data)
		return
	}
	if length+len(data) > len(queue.ring) && held.bytesOf(c) == int(queue.extent) {
		queue.release(pool) // it has nothing to carry over to a larger ring
	}
	queue.reserve(pool, length, len(data))
	queue.length = length
	held.pieces[held.count] = heldPiece{c, length, data}
	held.count++
}

// take moves the first bytes that wait to be read to dst.
func (c *Conn) take(dst []byte) {
	held, queue, filled := &c.stack.held, &c.rcv.data, 0
	for i := range held.count {
		piece := &held.pieces[i]
		if piece.conn != c || len(piece.data) == 0 {
			continue
		}
		if piece.offset < len(dst) {
			if piece.offset > filled {
				queue.read(dst[filled:piece.offset], filled)
			}
			n := copy(dst[piece.offset:], piece.data)
			piece.offset, piece.data = piece.offset+n, piece.data[n:]
			filled = piece.offset
		}
		piece.offset -= len(dst)
	}
	if filled < len(dst) {
		queue.read(dst[filled:], filled)
	}
	queue.discard(&c.stack.pool, len(dst))
}
