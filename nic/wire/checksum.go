package wire

import (
	"encoding/binary"
	"math/bits"
	"net/netip"
)

// sumPortable is Sum for any processor, and for data too short to repay vectors.
func sumPortable(b []byte, initial uint16) uint16 {
	// The sum is the same in either byte order (section 2B), so add whole
	// little-endian words and swap once.
	le := binary.LittleEndian
	sum, carry := uint64(bits.ReverseBytes16(initial)), uint64(0)
	for ; len(b) >= 64; b = b[64:] {
		sum, carry = bits.Add64(sum, le.Uint64(b), 0)
		sum, carry = bits.Add64(sum, le.Uint64(b[8:]), carry)
		sum, carry = bits.Add64(sum, le.Uint64(b[16:]), carry)
		sum, carry = bits.Add64(sum, le.Uint64(b[24:]), carry)
		sum, carry = bits.Add64(sum, le.Uint64(b[32:]), carry)
		sum, carry = bits.Add64(sum, le.Uint64(b[40:]), carry)
		sum, carry = bits.Add64(sum, le.Uint64(b[48:]), carry)
		sum, carry = bits.Add64(sum, le.Uint64(b[56:]), carry)
		sum, carry = bits.Add64(sum, 0, carry)
		sum += carry
	}
	sum = sum>>32 + sum&0xffffffff
	for ; len(b) >= 4; b = b[4:] {
		sum += uint64(le.Uint32(b))
	}
	if len(b) >= 2 {
		sum += uint64(le.Uint16(b))
		b = b[2:]
	}
	if len(b) == 1 {
		sum += uint64(b[0])
	}
	return bits.ReverseBytes16(fold(sum))
}

// PseudoSum is the sum of the pseudo-header of a TCP or UDP packet of the
// given length (RFC 9293 section 3.1; RFC 8200 section 8.1).
func PseudoSum(src, dst netip.Addr, proto Protocol, length int) uint16 {
	if !src.Is4() {
		s, d := src.As16(), dst.As16()
		sum := uint64(proto) + uint64(length)
		for i := 0; i < len(s); i += 4 {
			sum += uint64(be.Uint32(s[i:])) + uint64(be.Uint32(d[i:]))
		}
		return fold(sum)
	}
	s, d := src.As4(), dst.As4()
	return fold(uint64(be.Uint32(s[:])) + uint64(be.Uint32(d[:])) + uint64(proto) + uint64(length))
}

func fold(sum uint64) uint16 {
	sum = sum>>32 + sum&0xffffffff
	sum = sum>>16 + sum&0xffff
	sum = sum>>16 + sum&0xffff
	return uint16(sum>>16 + sum&0xffff)
}

// Finish completes a transport checksum whose field, at offset in packet,
// holds the sum of the pseudo-header.
func Finish(packet []byte, offset int) {
	sum := ^Sum(packet, 0)
	if sum == 0 && offset == UDPChecksumOffset {
		sum = 0xffff // zero would mean "no checksum" (RFC 768)
	}
	be.PutUint16(packet[offset:], sum)
}
