package jbd2

import (
	"bytes"
	"hash/crc32"
	"slices"
	"time"

	"github.com/duet/duet/ext4/internal/disk"
)

// A Transaction is replayed whole or not at all.
type Transaction struct {
	Blocks []disk.Block
	// Revoked blocks are not to be replayed from this transaction or those before.
	Revoked []uint64
}

func (j *Journal) tagsPerBlock() int {
	return (j.room(j.disk.BlockSize()) - headerSize - uuidSize) / j.tagSize()
}

func (j *Journal) revokesPerBlock() int {
	return (j.room(j.disk.BlockSize()) - revokeHeaderSize) / j.numberSize()
}

// Fits reports that the log is live, and has room for a transaction of so many blocks and revocations.
func (j *Journal) Fits(blocks, revoked int) bool {
	const lastDescriptor, lastRevoke, commit = 1, 1, 1
	need := blocks + blocks/j.tagsPerBlock() + revoked/j.revokesPerBlock() + lastDescriptor + lastRevoke + commit
	return j.Live() && int(j.used)+need < j.Capacity()
}

// Log writes a transaction, which must fit, except for its commit block.
func (j *Journal) Log(t Transaction) error {
	log := j.encode(t)
	// The commit block's place is zeroed, so that the commit changes one sector and cannot be torn.
	return j.disk.WriteAll(append(log, disk.Block{Number: j.locate(j.head), Data: make([]byte, j.disk.BlockSize())}))
}

// Commit makes the logged transaction durable, after every write that has ended.
func (j *Journal) Commit() error {
	if err := j.disk.Flush(); err != nil {
		return err
	}
	return j.finish(nil)
}

// CommitAtOnce is Log and Commit with one write and one flush, but with no
// promise about earlier writes. It takes no revocations, because its checksum would not cover those.
func (j *Journal) CommitAtOnce(blocks []disk.Block) error {
	return j.finish(j.encode(Transaction{Blocks: blocks}))
}

// place gives data the next block of the ring.
func (j *Journal) place(data []byte) disk.Block {
	b := disk.Block{Number: j.locate(j.head), Data: data}
	j.head, j.used = j.after(j.head), j.used+1
	return b
}

func (j *Journal) encode(t Transaction) []disk.Block {
	log := make([]disk.Block, 0, len(t.Blocks)+2)
	for revoked := range slices.Chunk(t.Revoked, j.revokesPerBlock()) {
		log = append(log, j.place(j.encodeRevokes(revoked)))
	}
	j.sumV1 = ^uint32(0)
	for blocks := range slices.Chunk(t.Blocks, j.tagsPerBlock()) {
		for _, data := range j.encodeBlocks(blocks) {
			log = append(log, j.place(data))
			if j.checksumV1 {
				j.sumV1 = crc32MSB(j.sumV1, data)
			}
		}
	}
	return log
}

// finish writes the rest of a transaction and its commit block, and flushes.
func (j *Journal) finish(rest []disk.Block) error {
	block, now := j.newBlock(commitBlock), time.Now()
	be.PutUint64(block[commitSecondsAt:], uint64(now.Unix()))
	be.PutUint32(block[commitNanosAt:], uint32(now.Nanosecond()))
	if j.checksumV1 {
		block[headerSize], block[headerSize+1] = crc32Type, crc32.Size
		be.PutUint32(block[commitChecksumAt:], j.sumV1)
	}
	j.setChecksum(block, commitChecksumAt)
	j.sequence++
	if err := j.disk.WriteAll(append(rest, j.place(block))); err != nil {
		return err
	}
	return j.disk.Flush()
}

func (j *Journal) newBlock(kind blockType) []byte {
	block := make([]byte, j.disk.BlockSize())
	putHeader(block, kind, j.sequence)
	return block
}

func (j *Journal) encodeRevokes(revoked []uint64) []byte {
	block := j.newBlock(revokeBlock)
	used := block[:revokeHeaderSize]
	for _, number := range revoked {
		if j.features&is64Bit != 0 {
			used = be.AppendUint64(used, number)
		} else {
			used = be.AppendUint32(used, uint32(number))
		}
	}
	be.PutUint32(block[headerSize:], uint32(len(used)))
	j.setChecksum(block, len(block)-4)
	return block
}

// encodeBlocks returns a descriptor and the blocks that it describes.
func (j *Journal) encodeBlocks(blocks []disk.Block) [][]byte {
	descriptor := j.newBlock(descriptorBlock)
	encoded, at := [][]byte{descriptor}, headerSize
	for i, b := range blocks {
		t, data := tag{block: b.Number}, b.Data
		if be.Uint32(data) == magic {
			data = bytes.Clone(data)
			be.PutUint32(data, 0)
			t.flags |= escaped
		}
		if i > 0 {
			t.flags |= sameUUID
		}
		if i == len(blocks)-1 {
			t.flags |= lastTag
		}
		t.checksum = j.dataChecksum(j.sequence, data)
		j.putTag(descriptor[at:], t)
		if at += j.tagSize(); i == 0 {
			at += copy(descriptor[at:], j.super[uuidAt:][:uuidSize])
		}
		encoded = append(encoded, data)
	}
	j.setChecksum(descriptor, len(descriptor)-4)
	return encoded
}
