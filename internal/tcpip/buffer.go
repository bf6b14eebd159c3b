package tcpip

// A buffer is a stretch of a byte stream, in a ring that grows with it. Bytes
// may be placed beyond its length, which is how early segments wait. It holds
// no memory while it is empty.
type buffer struct {
	ring   []byte
	head   int
	length int // bytes in order
	extent int // the end of all bytes, early ones included
}

// span returns the one or two pieces of the ring that hold n bytes at offset.
func (b *buffer) span(offset, n int) (first, second []byte) {
	start := (b.head + offset) & (len(b.ring) - 1)
	if over := start + n - len(b.ring); over > 0 {
		return b.ring[start:], b.ring[:over]
	}
	return b.ring[start : start+n], nil
}

// reserve returns the memory for n bytes at offset, n > 0.
func (b *buffer) reserve(p *pool, offset, n int) (first, second []byte) {
	if offset+n > len(b.ring) {
		grown := p.get(offset + n)
		if b.ring != nil {
			b.read(grown[:b.extent], 0)
			p.put(b.ring)
		}
		b.ring, b.head = grown, 0
	}
	b.extent = max(b.extent, offset+n)
	return b.span(offset, n)
}

func (b *buffer) place(p *pool, offset int, data []byte) {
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
	if n == b.extent {
		b.release(p)
		return
	}
	b.head = (b.head + n) & (len(b.ring) - 1)
	b.length -= n
	b.extent -= n
}

func (b *buffer) release(p *pool) {
	if b.ring != nil {
		p.put(b.ring)
	}
	*b = buffer{}
}
