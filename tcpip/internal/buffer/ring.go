//go:build ignore

package buffer

// A buffer is a stretch of a byte stream, in a ring that grows with it. Bytes
// may be placed beyond its length, which is how early segments wait. It holds
// no memory while it is empty.
type buffer struct {
	ring   []byte
	length int // bytes in order
	head   int32
	extent int32 // the end of all bytes, early ones included
}

// span returns the one or two pieces of the ring that hold n bytes at offset.
func (b *buffer) span(offset, n int) (first, second []byte) {
	start := (int(b.head) + offset) & (len(b.ring) - 1)
	if over := start + n - len(b.ring); over > 0 {
		return b.ring[start:], b.ring[:over]
	}
	return b.ring[start : start+n], nil
}

// reserve returns the memory for n bytes at offset, n > 0.
func (b *buffer) reserve(p *pool, offset, n int) (first, second []byte) {
	if offset+n > len(b.ring) {
		b.move(p, p.get(offset+n))
	}
	b.extent = max(b.extent, int32(offset+n))
	return b.span(offset, n)
}

// move puts the bytes in another ring. The former stays as it was until the pool is next used.
func (b *buffer) move(p *pool, ring []byte) {
	if b.ring != nil {
		b.read(ring[:b.extent], 0)
		p.put(b.ring)
	}
	b.ring, b.head = ring, 0
}

// start gives an empty buffer a ring, and returns the memory for its first n bytes.
// It is reserve for the common case of a request or an answer.
func (b *buffer) start(ring []byte, n int) []byte {
	b.ring, b.extent = ring, int32(n)
	return ring[:n]
}

func (b *buffer) place(p *pool, offset int, data []byte) {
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
func (b *buffer) read(dst []byte, offset int) {
	first, second := b.span(offset, len(dst))
	if n := copy(dst, first); n < len(dst) {
		copy(dst[n:], second)
	}
}

func (b *buffer) discard(p *pool, n int) {
	if n == int(b.extent) {
		b.release(p)
		return
	}
	b.head = (b.head + int32(n)) & int32(len(b.ring)-1)
	b.length -= n
	b.extent -= int32(n)
}

func (b *buffer) release(p *pool) {
	if b.ring != nil {
		p.put(b.ring)
	}
	*b = buffer{}
}
