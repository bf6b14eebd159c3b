package layout

import "math/bits"

// A Bitmap is a block with a bit for each of a group's blocks or inodes, set if it is in use.
type Bitmap []byte

func (b Bitmap) word(bit uint32) uint64 {
	if b == nil {
		return 0
	}
	return le.Uint64(b[bit/64*8:])
}

// Has reports that a bit is set.
func (b Bitmap) Has(bit uint32) bool { return b[bit/8]>>(bit%8)&1 != 0 }

// Fill sets or clears the bits from one up to another.
func (b Bitmap) Fill(from, to uint32, set bool) {
	for from < to {
		n := min(64-from%64, to-from)
		mask := ^uint64(0) >> (64 - n) << (from % 64)
		word := b.word(from) &^ mask
		if set {
			word |= mask
		}
		le.PutUint64(b[from/64*8:], word)
		from += n
	}
}

// Next finds the first bit in [from, to) that is set, or clear, in the union of
// b and also, which may be nil. It returns to if there is none.
func (b Bitmap) Next(also Bitmap, from, to uint32, set bool) uint32 {
	for from < to {
		word := b.word(from) | also.word(from)
		if !set {
			word = ^word
		}
		if word >>= from % 64; word != 0 {
			return min(to, from+uint32(bits.TrailingZeros64(word)))
		}
		from += 64 - from%64
	}
	return to
}

// Clear counts the clear bits among the first n.
func (b Bitmap) Clear(n uint32) uint32 {
	count := 0
	for bit := uint32(0); bit < n; bit += 64 {
		count += bits.OnesCount64(^b.word(bit) << (64 - min(64, n-bit)))
	}
	return uint32(count)
}
