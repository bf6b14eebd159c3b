package wire

import "math/bits"

// The vector routines return the plain total of little-endian 16-bit words.
const (
	// minVector is the least that they take: they finish by reading the last vector again, masked.
	minVector = 64
	// maxVector is the most whose words add up within 32 bits.
	maxVector = 128 << 10
)

// Sum adds b to the one's complement sum initial (RFC 1071). The result is not
// inverted, so data that includes a right checksum sums to 0xffff.
func Sum(b []byte, initial uint16) uint16 {
	if len(b) < minVector || len(b) > maxVector || !hasVectors {
		return sumPortable(b, initial)
	}
	return addWords(initial, sumVectors(&b[0], len(b)))
}

// CopySum copies src to dst, which is no shorter and does not overlap it, and
// returns Sum(src, initial). It makes one pass where the processor has vectors.
func CopySum(dst, src []byte, initial uint16) uint16 {
	dst = dst[:len(src):len(dst)]
	if len(src) < minVector || len(src) > maxVector || !hasVectors {
		copy(dst, src)
		return sumPortable(src, initial)
	}
	return addWords(initial, copySumVectors(&dst[0], &src[0], len(src)))
}

// addWords adds a total of little-endian words to a sum.
func addWords(sum uint16, words uint32) uint16 {
	// A number plus its own rotation has the end-around sum of its halves on top.
	words += bits.RotateLeft32(words, 16)
	return Add(sum, bits.ReverseBytes16(uint16(words>>16)))
}

// Add joins two sums. The data of each must begin at an even offset.
func Add(a, b uint16) uint16 {
	sum := uint32(a) + uint32(b)
	return uint16(sum + sum>>16)
}
