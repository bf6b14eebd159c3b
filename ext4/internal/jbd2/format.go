package jbd2

import (
	"encoding/binary"
	"hash/crc32"
	"math/bits"
	"sync"

	"github.com/duet/duet/ext4/internal/layout"
)

type features uint32

const (
	hasRevokes features = 1 << iota
	is64Bit
	asyncCommit
	checksumV2
	checksumV3
	fastCommit

	knownFeatures = fastCommit<<1 - 1
)

const (
	compatChecksumV1 = 1
	crc32Type        = 1
	crc32cType       = 4

	headerSize       = 12
	revokeHeaderSize = 16
	uuidSize         = 16
	commitChecksumAt = 0x10
	commitSecondsAt  = 0x30
	commitNanosAt    = 0x38
)

// A format is how the log's blocks are laid out.
type format struct {
	features features
	// checksumV1 says that a commit block has one sum over its whole transaction.
	checksumV1 bool
	seed       layout.CRC
}

func (j *Journal) loadFormat() {
	j.format = format{
		features:   features(be.Uint32(j.super[incompatAt:])),
		checksumV1: be.Uint32(j.super[compatAt:])&compatChecksumV1 != 0,
		seed:       layout.NewCRC.Bytes(j.super[uuidAt:][:uuidSize]),
	}
}

// chooseFormat sets the features that Linux would when it mounts the volume.
// For atOnce they are those of journal_async_commit with one sum over each
// transaction: only with that do Linux and e2fsck take a commit block after a
// torn block for a power cut, and not for damage.
func (j *Journal) chooseFormat(g *layout.Geometry, atOnce bool) {
	compat, chosen := uint32(0), hasRevokes
	if g.Incompat&layout.Is64Bit != 0 {
		chosen |= is64Bit
	}
	if atOnce {
		compat, chosen = compatChecksumV1, chosen|asyncCommit
	} else if g.Sum.On {
		chosen |= checksumV3
		j.super[checksumTypeAt] = crc32cType
	}
	putHeader(j.super, superBlockV2, 0)
	be.PutUint32(j.super[compatAt:], compat)
	be.PutUint32(j.super[incompatAt:], uint32(chosen))
	j.loadFormat()
}

func (f format) checksummed() bool { return f.features&(checksumV2|checksumV3) != 0 }

// header gives type zero for a block that is not the journal's own.
func header(block []byte) (kind blockType, sequence uint32) {
	if be.Uint32(block) != magic {
		return 0, 0
	}
	return blockType(be.Uint32(block[4:])), be.Uint32(block[8:])
}

func putHeader(block []byte, kind blockType, sequence uint32) {
	be.PutUint32(block, magic)
	be.PutUint32(block[4:], uint32(kind))
	be.PutUint32(block[8:], sequence)
}

// room is the part of a descriptor or revoke block that its checksum leaves.
func (f format) room(blockSize int) int {
	if f.checksummed() {
		return blockSize - 4
	}
	return blockSize
}

func (f format) setChecksum(block []byte, at int) {
	if f.checksummed() {
		be.PutUint32(block[at:], uint32(f.seed.Without(block, at, 4)))
	}
}

func (f format) checksumOK(block []byte, at int) bool {
	return !f.checksummed() || be.Uint32(block[at:]) == uint32(f.seed.Without(block, at, 4))
}

type tagFlags uint16

const (
	// escaped says that the block starts with the magic number, which the log stores as zeroes.
	escaped  tagFlags = 1
	sameUUID tagFlags = 2
	lastTag  tagFlags = 8
)

// A tag in a descriptor block says where a block after it belongs.
type tag struct {
	block    uint64
	checksum uint32
	flags    tagFlags
}

func (f format) tagSize() int {
	if f.features&checksumV3 != 0 {
		return 16
	}
	if f.features&checksumV2 != 0 {
		return f.numberSize() + 6
	}
	return f.numberSize() + 4
}

func (f format) numberSize() int {
	if f.features&is64Bit != 0 {
		return 8
	}
	return 4
}

func (f format) tag(p []byte) tag {
	t := tag{block: uint64(be.Uint32(p)), checksum: uint32(be.Uint16(p[4:])), flags: tagFlags(be.Uint16(p[6:]))}
	if f.features&is64Bit != 0 {
		t.block |= uint64(be.Uint32(p[8:])) << 32
	}
	if f.features&checksumV3 != 0 {
		t.checksum = be.Uint32(p[12:])
	}
	return t
}

// putTag writes only the formats that chooseFormat sets.
func (f format) putTag(p []byte, t tag) {
	be.PutUint32(p, uint32(t.block))
	be.PutUint16(p[6:], uint16(t.flags))
	if f.features&is64Bit != 0 {
		be.PutUint32(p[8:], uint32(t.block>>32))
	}
	if f.features&checksumV3 != 0 {
		be.PutUint32(p[12:], t.checksum)
	}
}

func (f format) dataChecksum(sequence uint32, data []byte) uint32 {
	sum := uint32(f.seed.Uint32(bits.ReverseBytes32(sequence)).Bytes(data))
	if f.features&checksumV3 == 0 {
		return sum & 0xFFFF
	}
	return sum
}

var mirrors = sync.Pool{New: func() any { return new([layout.MaxBlockSize]byte) }}

// crc32MSB is the sum of checksumV1: CRC-32 with the highest bit first. It
// mirrors the bytes of a block to use the fast hash/crc32, which has the lowest first.
func crc32MSB(sum uint32, block []byte) uint32 {
	buffer := mirrors.Get().(*[layout.MaxBlockSize]byte)
	defer mirrors.Put(buffer)
	mirrored := buffer[:len(block)]
	for at := 0; at < len(block); at += 8 {
		binary.LittleEndian.PutUint64(mirrored[at:], bits.Reverse64(be.Uint64(block[at:])))
	}
	return ^bits.Reverse32(crc32.Update(^bits.Reverse32(sum), crc32.IEEETable, mirrored))
}
