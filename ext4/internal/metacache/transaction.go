package metacache

import (
	"bytes"
	"maps"

	"github.com/duet/duet/ext4/internal/disk"
	"github.com/duet/duet/ext4/internal/layout"
)

// An InodeChange says how much of an inode has changed. Zero is nothing.
type InodeChange uint8

const (
	// OnlyTimes is a change that fdatasync(2) need not commit.
	OnlyTimes InodeChange = 1 + iota
	// BeyondTimes is any other change.
	BeyondTimes
)

// A Transaction is the steps that are committed together.
type Transaction struct {
	id      uint64
	dirty   map[uint64]*Buffer
	inodes  map[uint32]InodeChange
	revoked []uint64
	freed   []layout.Run
	// images are the dirty blocks as they were when the commit began.
	images map[uint64][]byte
}

func newTransaction(id uint64) *Transaction {
	return &Transaction{id: id, dirty: map[uint64]*Buffer{}, inodes: map[uint32]InodeChange{}}
}

// ID counts the transactions since the volume was opened, from one.
func (t *Transaction) ID() uint64 { return t.id }

// Empty reports that a running transaction has nothing to commit.
func (t *Transaction) Empty() bool { return len(t.dirty) == 0 }

// Changed says how the transaction has changed an inode.
func (t *Transaction) Changed(ino uint32) InodeChange { return t.inodes[ino] }

// Freed lists the blocks that the transaction frees. They must not be used
// before it is durable, because a crash would give them back to their files.
func (t *Transaction) Freed() []layout.Run { return t.freed }

// Size is about the number of blocks that a running transaction takes in the journal, and in memory.
func (t *Transaction) Size(geo *layout.Geometry) int {
	return len(t.dirty) + (8*len(t.revoked)+16*len(t.freed))/geo.BlockSize
}

// Running is the transaction that steps join.
func (c *Cache) Running() *Transaction { return c.running }

// Committing is the transaction between BeginCommit and EndCommit, or nil.
func (c *Cache) Committing() *Transaction { return c.committing }

// Freeing reports that a commit will make blocks available.
func (c *Cache) Freeing() bool {
	return len(c.running.freed) > 0 || c.committing != nil && len(c.committing.freed) > 0
}

// BeginCommit starts a new running transaction, and returns copies of what the old one changed.
func (c *Cache) BeginCommit() (blocks []disk.Block, revoked []uint64) {
	t := c.running
	c.running, c.committing = newTransaction(t.id+1), t
	t.images = make(map[uint64][]byte, len(t.dirty))
	for block, b := range t.dirty {
		t.images[block] = bytes.Clone(b.Data)
		blocks = append(blocks, disk.Block{Number: block, Data: t.images[block]})
	}
	t.dirty = nil
	c.Redo.BeginCommit()
	return blocks, t.revoked
}

// EndCommit records that the committing transaction is durable in the journal.
func (c *Cache) EndCommit() {
	maps.Copy(c.logged, c.committing.images)
	for _, block := range c.committing.revoked {
		delete(c.logged, block)
	}
	c.committing = nil
	c.Redo.EndCommit()
}

// LoggedLen is the length of Logged, and may be called in the same way.
func (c *Cache) LoggedLen() int { return len(c.logged) }

// Logged returns the committed blocks that are not yet in their places. Only EndCommit and
// ClearLogged change those, so the goroutine that commits may call it without the volume's lock.
func (c *Cache) Logged() []disk.Block {
	blocks := make([]disk.Block, 0, len(c.logged))
	for block, image := range c.logged {
		blocks = append(blocks, disk.Block{Number: block, Data: image})
	}
	return blocks
}

// ClearLogged records that the logged blocks have been written to their places.
func (c *Cache) ClearLogged() {
	clear(c.logged)
	c.checkpoints++
}
