package redo

import (
	"encoding/binary"
	"hash/crc32"
	"sync/atomic"
	"unsafe"
)

// Version must change with the format. The log never leaves the machine's memory, so it has the machine's byte order.
const Version = 1

var native = binary.NativeEndian

// The memory holds a header and two halves. One half is for the running transaction, and one for the committing one.
const (
	headerSize = 4096
	// DefaultSize is the memory that a volume's log should have. Pages that it never uses cost nothing.
	DefaultSize = headerSize + 2*(16<<20)
)

// Each field of the header changes with one store, so a kill at any instruction leaves a valid log.
type header struct {
	// halves have the number of their transaction in the upper 32 bits, and their length in the lower.
	halves [2]atomic.Uint64
	stamps [2]stamp
}

func headerOf(memory []byte) *header { return (*header)(unsafe.Pointer(&memory[:headerSize][0])) }

// halfOf returns an empty slice with the room of a transaction's half.
func halfOf(memory []byte, i uint32) []byte {
	size := (len(memory) - headerSize) / 2
	return memory[headerSize+int(i%2)*size:][:0:size]
}

// A stamp follows a block that changes whenever anyone replays the journal or writes to the volume.
type stamp struct {
	block atomic.Uint64
	// sums has the checksums of the last two versions that were sent to the device. The newer is in the lower 32 bits.
	sums atomic.Uint64
}

// stampSum is not CRC-32C, which is the same for all blocks that end in their own CRC-32C.
func stampSum(block []byte) uint32 { return crc32.ChecksumIEEE(block) }

// A record starts with its kind (4 bytes), and the length (4) and offset (8) of a range of the disk.
const recordHeaderSize = 16

type kind uint32

const (
	// metadata is followed by new bytes of one block. A transaction's first record for a block has all of it.
	metadata kind = 1 + iota
	// contents is followed by bytes of a file.
	contents
	// freshContents is contents in blocks whose other bytes become zeroes.
	freshContents
	// freedMetadata covers blocks that are no longer metadata.
	freedMetadata
	// writtenThrough covers whole blocks of a file that the device already has.
	writtenThrough
)

func (k kind) hasBytes() bool { return k <= freshContents }
