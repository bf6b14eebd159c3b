package metacache

import (
	"bytes"
	"slices"

	"github.com/duet/duet/ext4/internal/disk"
	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/ext4/internal/lru"
	"github.com/duet/duet/ext4/internal/redo"
)

// A Cache is the metadata of one volume. The newest version of a block is the first that is found in: the
// recently used buffers, the running transaction, the committing one, the logged blocks, and the disk.
type Cache struct {
	// Redo, if set before the first step, records every step until it is committed.
	Redo *redo.Log

	// OnEditInode runs before a step first changes an inode. Set it before the first step.
	OnEditInode func(ino uint32)

	geo   *layout.Geometry
	disk  *disk.Disk
	limit int

	super   *Buffer // never evicted
	buffers lru.Map[Buffer]
	step    step

	running, committing *Transaction
	// logged holds the committed blocks that are in the journal, but not yet in their places.
	logged map[uint64][]byte
	// checkpoints counts the calls of ClearLogged.
	checkpoints uint64
}

// New returns a cache that keeps up to limit unchanged blocks.
func New(geo *layout.Geometry, d *disk.Disk, limit int) *Cache {
	return &Cache{geo: geo, disk: d, limit: limit, running: newTransaction(1), logged: map[uint64][]byte{}}
}

// Limit is what New was given.
func (c *Cache) Limit() int { return c.limit }

// Len is the number of buffers that count towards the limit.
func (c *Cache) Len() int { return c.buffers.Len() }

// LoadSuper reads the superblock, which then stays in memory. It does not check it.
func (c *Cache) LoadSuper() error {
	c.super = &Buffer{Block: c.geo.SuperBlock(), Data: make([]byte, c.geo.BlockSize), Role: Role{Use: superUse}}
	return c.disk.Read(c.super.Data, c.super.Block)
}

// Super is the current superblock.
func (c *Cache) Super() layout.Super { return c.geo.SuperIn(c.super.Data) }

// Lookup returns a block's buffer if the block is in memory, and nil otherwise.
func (c *Cache) Lookup(block uint64) *Buffer {
	if b := c.buffers.Get(block); b != nil {
		return b
	}
	b := c.running.dirty[block]
	if b == nil {
		image := c.logged[block]
		if c.committing != nil && c.committing.images[block] != nil {
			image = c.committing.images[block]
		}
		if image == nil {
			return nil
		}
		b = &Buffer{Block: block, Data: bytes.Clone(image)}
	}
	c.buffers.Put(block, b)
	return b
}

// Get returns a block's buffer. The first time after the block comes into memory,
// check, which may be nil, must accept its contents.
func (c *Cache) Get(block uint64, as Role, check func([]byte) error) (*Buffer, error) {
	b := c.Lookup(block)
	if b == nil {
		b = &Buffer{Block: block, Data: make([]byte, c.geo.BlockSize)}
		if err := c.disk.Read(b.Data, block); err != nil {
			return nil, err
		}
		c.buffers.Put(block, b)
	}
	switch {
	case b.Role == as:
		return b, nil
	case b.Role.Use != Unchecked:
		return nil, c.disk.Damaged("block %d has two uses", block)
	case check != nil:
		if err := check(b.Data); err != nil {
			return nil, c.disk.Damaged("block %d: %v", block, err)
		}
	}
	b.Role = as
	return b, nil
}

// Prefetch brings neighbouring blocks into memory with one read.
func (c *Cache) Prefetch(r layout.Run) error {
	return c.PrefetchBy(r, func(read func() error) error { return read() })
}

// PrefetchBy is Prefetch for blocks that are never freed, and has run make the read. So run may release
// the volume's lock meanwhile. If a checkpoint has then made what was read out of date, nothing is kept.
func (c *Cache) PrefetchBy(r layout.Run, run func(read func() error) error) error {
	data, checkpoints := make([]byte, int(r.Count)*c.geo.BlockSize), c.checkpoints
	if err := run(func() error { return c.disk.Read(data, r.Start) }); err != nil || c.checkpoints != checkpoints {
		return err
	}
	block := r.Start
	for part := range slices.Chunk(data, c.geo.BlockSize) {
		if c.Lookup(block) == nil {
			c.buffers.Put(block, &Buffer{Block: block, Data: bytes.Clone(part)})
		}
		block++
	}
	return nil
}

// Trim evicts the buffers over the limit. Call it only while nobody holds a buffer, so that a block never has two.
func (c *Cache) Trim() {
	for c.buffers.Len() > c.limit {
		c.buffers.Evict()
	}
}

// Clear evicts every buffer, so that blocks are read again.
func (c *Cache) Clear() { c.buffers = lru.Map[Buffer]{} }

// DropIfFull evicts a buffer that the caller has finished with, to keep a long scan within the limit.
func (c *Cache) DropIfFull(b *Buffer) {
	if c.buffers.Len() > c.limit && !c.step.edited(b) {
		c.buffers.Delete(b.Block)
	}
}
