package jbd2

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"sort"

	"github.com/duet/duet/ext4/internal/disk"
	"github.com/duet/duet/ext4/internal/layout"
)

var be = binary.BigEndian

const magic = 0xC03B3998

type blockType uint32

const (
	descriptorBlock blockType = 1 + iota
	commitBlock
	superBlockV1
	superBlockV2
	revokeBlock
)

// Offsets in the superblock. All that changes is in its first sector, so it cannot tear.
const (
	blockSizeAt    = 0xC
	lengthAt       = 0x10
	firstAt        = 0x14
	sequenceAt     = 0x18
	startAt        = 0x1C
	errnoAt        = 0x20
	compatAt       = 0x24
	incompatAt     = 0x28
	roCompatAt     = 0x2C
	uuidAt         = 0x30
	checksumTypeAt = 0x50
	checksumAt     = 0xFC
	superSize      = 1024
)

// minBlocks is the shortest journal that mke2fs makes and Linux takes.
const minBlocks = 1024

// A Journal is the log of one volume.
type Journal struct {
	disk    *disk.Disk
	extents []layout.Extent
	super   []byte
	format

	first, end uint64 // the ring, in blocks of the journal
	head, used uint64 // where the next transaction goes, and how much of the ring is live
	sequence   uint32 // of the next transaction
	sumV1      uint32 // of the transaction that is being written
}

// Open reads the superblock of the journal that the extents map, without holes, from block zero.
func Open(d *disk.Disk, extents []layout.Extent) (*Journal, error) {
	if len(extents) == 0 {
		return nil, layout.Damaged("the journal has no blocks")
	}
	j := &Journal{disk: d, extents: extents, super: make([]byte, d.BlockSize())}
	if err := j.read(j.super, 0); err != nil {
		return nil, err
	}
	kind, _ := header(j.super)
	if kind == superBlockV1 {
		clear(j.super[compatAt:])
	}
	j.loadFormat()
	j.first, j.end = uint64(be.Uint32(j.super[firstAt:])), uint64(be.Uint32(j.super[lengthAt:]))
	j.head, j.sequence = j.first, be.Uint32(j.super[sequenceAt:])+1
	switch start := j.start(); {
	case kind != superBlockV1 && kind != superBlockV2:
		return nil, layout.Damaged("the journal has no superblock")
	case j.checksummed() && be.Uint32(j.super[checksumAt:]) != superChecksum(j.super):
		return nil, layout.Damaged("the journal's superblock has the wrong checksum")
	case int(be.Uint32(j.super[blockSizeAt:])) != d.BlockSize(),
		j.end > extents[len(extents)-1].LogicalEnd() || j.first == 0 || j.first+minBlocks-1 > j.end,
		start != 0 && (start < j.first || start >= j.end):
		return nil, layout.Damaged("the journal's superblock has impossible numbers")
	case j.features&^knownFeatures != 0 || be.Uint32(j.super[roCompatAt:]) != 0:
		return nil, fmt.Errorf("unknown journal features %#x, %#x: %w; use the volume with Linux",
			uint32(j.features&^knownFeatures), be.Uint32(j.super[roCompatAt:]), errors.ErrUnsupported)
	}
	return j, nil
}

func (j *Journal) start() uint64 { return uint64(be.Uint32(j.super[startAt:])) }

// Live reports that the log may hold transactions.
func (j *Journal) Live() bool { return j.start() != 0 }

// Aborted reports that the last writer recorded an error.
func (j *Journal) Aborted() bool { return be.Uint32(j.super[errnoAt:]) != 0 }

// Abort records an error in the journal's superblock, which makes e2fsck check
// the volume after a replay. It may run at the same time as any other call.
func (j *Journal) Abort() error {
	const eFSCorrupted = 117 // Linux's number
	return j.disk.Amend(j.locate(0), func(super []byte) bool {
		if be.Uint32(super[errnoAt:]) != 0 {
			return false
		}
		be.PutUint32(super[errnoAt:], 1<<32-eFSCorrupted)
		setSuperChecksum(super)
		return true
	})
}

// Capacity is the number of blocks in the ring.
func (j *Journal) Capacity() int { return int(j.end - j.first) }

func superChecksum(super []byte) uint32 {
	return uint32(layout.NewCRC.Without(super[:superSize], checksumAt, 4))
}

func setSuperChecksum(super []byte) {
	if features(be.Uint32(super[incompatAt:]))&(checksumV2|checksumV3) != 0 {
		be.PutUint32(super[checksumAt:], superChecksum(super))
	}
}

func (j *Journal) storeSuper(start uint64) error {
	be.PutUint32(j.super[startAt:], uint32(start))
	be.PutUint32(j.super[sequenceAt:], j.sequence)
	setSuperChecksum(j.super)
	if err := j.disk.Write(j.super, j.locate(0)); err != nil {
		return err
	}
	j.used = 0
	return j.disk.Flush()
}

// Restart empties the log, whose blocks must be durable in their places, and
// makes it live. With atOnce it takes the format that CommitAtOnce needs.
func (j *Journal) Restart(g *layout.Geometry, atOnce bool) error {
	if !j.Live() {
		// mke2fs may leave an older volume's transactions in the ring, and starts every
		// journal at the same number. Only its number tells a transaction from those.
		j.sequence += rand.Uint32N(1 << 30)
	}
	j.chooseFormat(g, atOnce)
	return j.storeSuper(j.head)
}

// Stop empties the log as Restart does, but marks it as not in use.
func (j *Journal) Stop() error { return j.storeSuper(0) }

func (j *Journal) locate(at uint64) uint64 {
	e := j.extents[sort.Search(len(j.extents), func(i int) bool { return j.extents[i].LogicalEnd() > at })]
	return e.Start + at - e.Logical
}

func (j *Journal) read(p []byte, at uint64) error { return j.disk.ReadRaw(p, j.locate(at)) }

func (j *Journal) after(at uint64) uint64 {
	if at+1 == j.end {
		return j.first
	}
	return at + 1
}
