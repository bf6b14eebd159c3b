package ringmem

import (
	"encoding/binary"

	"github.com/duet/duet/nic"
)

// Offsets of the 32-bit control words, far enough apart to share no cache line.
const (
	Head = 0
	Tail = 128
	// Sleeping is set by a consumer before it looks at Head for the last time.
	// A producer that finds it set after storing Head clears it and rings.
	Sleeping = 256

	// Data is where the records start.
	Data = 4096
)

const (
	// Align is the alignment of records: a cache line.
	Align = 64
	// DescriptorLen is the length of a descriptor.
	DescriptorLen = 16
	// Skip is the length that marks the rest of the ring as unused.
	Skip = 1<<32 - 1
	// MinData is the least data for a ring: a super-frame fits wherever the head is.
	MinData = 256 << 10
	// MaxData keeps distances between indices unambiguous.
	MaxData = 1 << 30
	// ShortLap is how much of a larger ring a producer uses unless it needs more. Pages beyond it then stay untouched.
	ShortLap = 1 << 20
)

// Size returns the memory for a pair of rings with the given bytes of data each.
func Size(data int) int { return 2 * (Data + data) }

// DataLen is the inverse of Size, and reports whether the size is valid.
func DataLen(size int) (int, bool) {
	data := size/2 - Data
	return data, data >= MinData && data <= MaxData && data&(data-1) == 0 && Size(data) == size
}

// RecordLen returns the room that a frame takes.
func RecordLen(frameLen int) uint32 { return uint32(DescriptorLen+frameLen+Align-1) &^ (Align - 1) }

// Skipped returns how many bytes a producer must skip at an offset, before a record of need bytes, to stay within the
// first lap bytes of a ring of the given size.
func Skipped(offset, need, lap, size uint32) uint32 {
	if offset+need > min(lap, size) {
		return size - offset
	}
	return 0
}

// A Descriptor describes the frame that follows it.
type Descriptor struct {
	Length   uint32
	Checksum nic.ChecksumState
	Offload  nic.Offload
}

// Put writes the descriptor to b.
func (d *Descriptor) Put(b *[DescriptorLen]byte) {
	o := &d.Offload
	binary.LittleEndian.PutUint64(b[:], uint64(d.Length)|uint64(d.Checksum)<<32)
	binary.LittleEndian.PutUint64(b[8:],
		uint64(o.ChecksumStart)|uint64(o.ChecksumOffset)<<16|uint64(o.SegmentSize)<<32|uint64(o.PayloadStart)<<48)
}

// ParseDescriptor decodes b, and checks nothing.
func ParseDescriptor(b *[DescriptorLen]byte) Descriptor {
	o := binary.LittleEndian.Uint64(b[8:])
	return Descriptor{
		Length:   binary.LittleEndian.Uint32(b[:]),
		Checksum: nic.ChecksumState(b[4]),
		Offload:  nic.Offload{ChecksumStart: uint16(o), ChecksumOffset: uint16(o >> 16), SegmentSize: uint16(o >> 32), PayloadStart: uint16(o >> 48)},
	}
}
