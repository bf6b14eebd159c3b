package layout

import "hash/crc32"

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	zeroes     [4]byte
)

// A CRC is a running CRC-32C as ext4 and jbd2 use it: without the usual inversions.
type CRC uint32

// NewCRC is the CRC of no bytes.
const NewCRC = ^CRC(0)

// Bytes adds p.
func (c CRC) Bytes(p []byte) CRC { return CRC(^crc32.Update(^uint32(c), castagnoli, p)) }

// Uint32 adds n in little-endian order.
func (c CRC) Uint32(n uint32) CRC {
	c ^= CRC(n)
	for range 4 {
		c = CRC(castagnoli[byte(c)]) ^ c>>8
	}
	return c
}

// Uint64 adds n in little-endian order.
func (c CRC) Uint64(n uint64) CRC { return c.Uint32(uint32(n)).Uint32(uint32(n >> 32)) }

// Without adds p as if the field of size bytes at the given offset were zero.
func (c CRC) Without(p []byte, at, size int) CRC {
	return c.Bytes(p[:at]).Bytes(zeroes[:size]).Bytes(p[at+size:])
}

// A Sum is how an inode's blocks are checksummed. The zero value means that they have no checksums.
type Sum struct {
	On   bool
	Seed CRC
}

// crc16 is the checksum of group descriptors before metadata_csum.
func crc16(sum uint16, p []byte) uint16 {
	const polynomial = 0xA001
	for _, b := range p {
		sum ^= uint16(b)
		for range 8 {
			sum = sum>>1 ^ polynomial*(sum&1)
		}
	}
	return sum
}
