package connmem

import (
	"math/bits"
	"unsafe"
)

// The file of a Memory starts with an area of records, and the rest is buffers.
// Both are in the machine's byte order. The first record's place holds the magic.
const (
	// Version changes with the layout.
	Version = 1
	magic   = "duet streams " + string(rune('0'+Version)) + "\n"

	// RecordSize is the shared memory that an idle connection takes.
	RecordSize    = 64
	maxRecordArea = 1 << 30
	minFileSize   = 1 << 20
	// maxFileSize is the furthest that a place can point.
	maxFileSize int64 = 1 << (32 + refShift)

	// MinRing and MaxRing bound the size of a ring, which is a power of two.
	MinRing = 1 << 10
	MaxRing = 8 << 20
	// MaxBlobRefs bounds the pieces of blobs in one queue.
	MaxBlobRefs = 8
	// TableSize is the size of the buffer that describes a queue with blob references.
	TableSize = MinRing
)

func recordArea(fileSize int64) int64 { return min(fileSize/16, maxRecordArea) }

// Flags are the yes-or-no facts of a connection.
type Flags uint8

const (
	// Live is set in every record that stands for a connection.
	Live Flags = 1 << iota
	// Reset says that the stream must end in a reset, and not in a FIN.
	Reset
	// PeerFinished says that the peer's FIN has come, and FinAcked that ours has arrived.
	PeerFinished
	FinAcked
	// SACK and Timestamps say that those options are in use.
	SACK
	Timestamps
	// Orphaned says that the user has closed the connection.
	Orphaned
	// isClock marks a record whose place is the time of an arena.
	isClock
)

// A Record is one connection. It fills a cache line, and its writer never reads it.
type Record struct {
	queue
	received      uint32 // the peer's next sequence number, not counting a FIN
	flags         Flags
	orphanedAt    uint8  // in units of 1<<ageShift nanoseconds, wrapping
	options       uint16 // a quarter of the peer's MSS, and below it four bits of window scale
	stampOffset   uint32
	localPort     uint16
	remotePort    uint16
	local, remote [16]byte
}

const (
	// ageShift makes a byte span 36 minutes, which is longer than any orphan lasts.
	ageShift  = 33
	scaleBits = 4
	mssUnit   = 4
	maxMSS    = (1<<(16-scaleBits) - 1) * mssUnit
	// NoScale is the window scale of a peer without that option.
	NoScale = 1<<scaleBits - 1
)

// A queue is the bytes from sequence number start up to end.
type queue struct {
	place      place
	start, end uint32
}

// A place says where a queue's bytes are, in one word, so that they can move in one store.
//
// Its upper half locates a buffer. An even value is the middle of a ring,
// which gives both its size and its offset, since it is aligned to its size. The
// lower half is then the sequence number that belongs at the ring's first byte.
// An odd value locates a table, which overrides the record's queue.
type place uint64

const refShift = 8

func ringPlace(offset, size int, base uint32) place {
	return place(offset+size>>1)<<(32-refShift) | place(base)
}

func tablePlace(offset int) place { return (place(offset)>>refShift | 1) << 32 }

func (p place) isTable() bool      { return p>>32&1 != 0 }
func (p place) tableOffset() int64 { return int64(p>>32&^1) << refShift }

func (p place) ring() (offset, size int64, base uint32) {
	middle := int64(p>>32) << refShift
	half := middle & -middle
	return middle - half, 2 * half, uint32(p)
}

// A table is a queue with pieces of blobs between the bytes of its ring. It is too
// large to change in one store, so a buffer holds two, which are written in turn.
type table struct {
	queue
	count uint64
	refs  [MaxBlobRefs]tableRef
}

type tableRef struct {
	after, length uint32
	offset        uint64 // in the file of blobs
}

var (
	_ [RecordSize]byte = [unsafe.Sizeof(Record{})]byte{}
	_ [TableSize/2 - unsafe.Sizeof(table{})]byte
)

// bytesOf returns the memory of a record or table.
func bytesOf[T Record | table](v *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(v)), unsafe.Sizeof(*v))
}

// ceilShift returns the exponent of the least power of two that is at least n, n > 0.
func ceilShift(n int) int { return bits.Len(uint(n - 1)) }
