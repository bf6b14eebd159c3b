package buffer

import "errors"

// A Ring is a stretch of a byte stream, in memory that grows with it. Bytes may be placed
// beyond its length, which is how segments wait that have arrived out of order.
type Ring struct {
	ring   []byte
	length int // bytes in order
	head   int32
	extent int32 // the end of all bytes, those out of order included
}

// Len returns the number of bytes that are in order.
func (b *Ring) Len() int { return b.length }

// Cap returns the size of the memory that the ring holds.
func (b *Ring) Cap() int { return len(b.ring) }

// Commit counts n more of the placed bytes as in order.
func (b *Ring) Commit(n int) { b.length += n }

// span returns the one or two pieces of the ring that hold n bytes at offset.
func (b *Ring) span(offset, n int) (first, second []byte) {
	start := (int(b.head) + offset) & (len(b.ring) - 1)
	if over := start + n - len(b.ring); over > 0 {
		return b.ring[start:], b.ring[:over]
	}
	return b.ring[start : start+n], nil
}

// reserve returns the memory for n bytes at offset, n > 0.
func (b *Ring) reserve(p *Pool, offset, n int) (first, second []byte) {
	if offset+n > len(b.ring) {
		b.move(p, p.get(offset+n))
	}
	b.extent = max(b.extent, int32(offset+n))
	return b.span(offset, n)
}

// move puts the bytes in other memory. The old memory stays as it was until the pool is next used.
func (b *Ring) move(p *Pool, ring []byte) {
	if b.ring != nil {
		b.read(ring[:b.extent], 0)
		p.put(b.ring)
	}
	b.ring, b.head = ring, 0
}

// start gives an empty ring its memory, and returns the room for its first n bytes.
// It is a quicker reserve for the common case of a request or an answer.
func (b *Ring) start(ring []byte, n int) []byte {
	b.ring, b.extent = ring, int32(n)
	return ring[:n]
}

// Place copies data to an offset from the start of the ring's bytes.
func (b *Ring) Place(p *Pool, offset int, data []byte) {
	if b.ring == nil && offset == 0 {
		copy(b.start(p.get(len(data)), len(data)), data)
		return
	}
	first, second := b.reserve(p, offset, len(data))
	if n := copy(first, data); n < len(data) {
		copy(second, data[n:])
	}
}

// read fills dst from offset on.
func (b *Ring) read(dst []byte, offset int) {
	first, second := b.span(offset, len(dst))
	if n := copy(dst, first); n < len(dst) {
		copy(dst[n:], second)
	}
}

func (b *Ring) discard(p *Pool, n int) {
	if n == int(b.extent) {
		b.Release(p)
		return
	}
	b.head = (b.head + int32(n)) & int32(len(b.ring)-1)
	b.length -= n
	b.extent -= int32(n)
}

// Truncate drops the bytes that are not in order.
func (b *Ring) Truncate(p *Pool) {
	b.extent = int32(b.length)
	if b.length == 0 {
		b.Release(p)
	}
}

// Release drops all the bytes.
func (b *Ring) Release(p *Pool) {
	if b.ring != nil {
		p.put(b.ring)
	}
	*b = Ring{}
}

// oversized reports whether the ring has mostly drained, and is larger than its share.
func (b *Ring) oversized(share int) bool {
	return len(b.ring) > share && int(b.extent) <= len(b.ring)/4
}

// Shrink moves a ring that has mostly drained to less memory, if it holds more than
// its share. A ring that never quite empties would otherwise keep its largest size.
func (b *Ring) Shrink(p *Pool, share int) {
	if b.oversized(share) {
		b.move(p, p.get(int(b.extent)))
	}
}

// Check returns an error if the ring's own bookkeeping is inconsistent, which only a bug can cause.
func (b *Ring) Check() error {
	switch {
	case b.length > int(b.extent) || int(b.extent) > len(b.ring):
		return errors.New("a queue overflows its memory")
	case b.extent == 0 && b.ring != nil:
		return errors.New("an empty queue holds memory")
	}
	return nil
}
