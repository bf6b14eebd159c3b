package metacache

import (
	"slices"
	"time"

	"github.com/duet/duet/ext4/internal/layout"
)

// StepBlocks is how many blocks a long job may change or revoke before it ends its step.
const StepBlocks = 24

// A step records the changes of one call of Cache.Step, so that they can be undone.
type step struct {
	now    time.Time
	edits  []edit
	inodes []editedInode
	freed  []freedRun
	// revoked counts the blocks of metadata in freed.
	revoked uint64
	undo    []func()
	// spare holds the memory of earlier edits.
	spare [][]byte
}

type edit struct {
	*Buffer
	// before is nil for a block that the step allocated.
	before     []byte
	roleBefore Role
}

type editedInode struct {
	layout.Inode
	ino    uint32
	sum    layout.Sum
	change InodeChange
}

type freedRun struct {
	layout.Run
	metadata bool
}

func (s *step) edited(b *Buffer) bool {
	return slices.ContainsFunc(s.edits, func(e edit) bool { return e.Buffer == b })
}

func (s *step) inodeIndex(ino uint32) int {
	return slices.IndexFunc(s.inodes, func(e editedInode) bool { return e.ino == ino })
}

// Step runs change. If that succeeds, the blocks that it edited get their
// checksums and join the running transaction. If it fails, they are restored.
func (c *Cache) Step(change func() error) error {
	s := &c.step
	s.now = time.Now()
	err := change()
	if err == nil {
		c.keepStep()
	} else {
		c.undoStep()
	}
	for _, e := range s.edits {
		if e.before != nil {
			s.spare = append(s.spare, e.before)
		}
	}
	*s = step{edits: s.edits[:0], inodes: s.inodes[:0], freed: s.freed[:0], undo: s.undo[:0], spare: s.spare}
	c.Trim()
	return err
}

func (c *Cache) keepStep() {
	s, t := &c.step, c.running
	for _, in := range s.inodes {
		in.SetChecksum(in.sum)
		t.inodes[in.ino] = max(t.inodes[in.ino], in.change)
	}
	for _, e := range s.edits {
		e.setChecksum(c.geo)
		if t.dirty[e.Block] == nil {
			e.before = nil // so that the log does not depend on what the disk has
		}
		c.Redo.Metadata(e.Block, e.Data, e.before)
		t.dirty[e.Block] = e.Buffer
	}
	for _, r := range s.freed {
		t.freed = append(t.freed, r.Run)
		for block := r.Start; r.metadata && block < r.End(); block++ {
			c.buffers.Delete(block)
			delete(t.dirty, block)
			t.revoked = append(t.revoked, block)
		}
		if r.metadata {
			c.Redo.FreedMetadata(r.Run)
		}
	}
	c.Redo.EndStep()
}

func (c *Cache) undoStep() {
	for _, e := range c.step.edits {
		if e.before == nil {
			c.buffers.Delete(e.Block)
		}
		copy(e.Data, e.before)
		e.Role = e.roleBefore
	}
	for _, undo := range slices.Backward(c.step.undo) {
		undo()
	}
	c.Redo.UndoStep()
}

// StepFitsLog reports that Redo has room for what the step has changed so far.
func (c *Cache) StepFitsLog() bool { return c.Redo.Fits(len(c.step.edits), len(c.step.freed)) }

// Now is when the step began, which is the time of all its changes.
func (c *Cache) Now() time.Time { return c.step.now }

// StepIsLong reports that a job which can go on in another step should do so.
func (c *Cache) StepIsLong() bool { return len(c.step.edits)+int(c.step.revoked) >= StepBlocks }

// OnUndo has undo called if the step fails, for state that is not in a buffer. Later ones run first.
func (c *Cache) OnUndo(undo func()) { c.step.undo = append(c.step.undo, undo) }

// Edit must come before any change to a buffer.
func (c *Cache) Edit(b *Buffer) {
	s := &c.step
	if s.edited(b) {
		return
	}
	var before []byte
	if n := len(s.spare) - 1; n >= 0 {
		before, s.spare = s.spare[n][:0], s.spare[:n]
	}
	s.edits = append(s.edits, edit{b, append(before, b.Data...), b.Role})
}

// EditSuper is Edit for the superblock.
func (c *Cache) EditSuper() layout.Super {
	c.Edit(c.super)
	return c.Super()
}

// EditInode is Edit for an inode, which lies in b.
func (c *Cache) EditInode(b *Buffer, in layout.Inode, ino uint32, sum layout.Sum, change InodeChange) {
	s := &c.step
	if i := s.inodeIndex(ino); i >= 0 {
		s.inodes[i].change = max(s.inodes[i].change, change)
		return
	}
	c.OnEditInode(ino)
	c.Edit(b)
	s.inodes = append(s.inodes, editedInode{in, ino, sum, change})
}

// InodeEdited reports that the step has changed an inode, whose checksum is therefore out of date.
func (c *Cache) InodeEdited(ino uint32) bool { return c.step.inodeIndex(ino) >= 0 }

// Zeroed is Get and Edit for a block whose old contents do not matter. It reads nothing.
func (c *Cache) Zeroed(block uint64, as Role) *Buffer {
	b := &Buffer{Block: block, Data: make([]byte, c.geo.BlockSize), Role: as}
	c.buffers.Put(block, b)
	c.step.edits = append(c.step.edits, edit{Buffer: b})
	return b
}

// Freed records that the step has freed blocks. Blocks of metadata are revoked,
// so that no replay of the journal writes them over their next contents.
func (c *Cache) Freed(r layout.Run, metadata bool) {
	c.step.freed = append(c.step.freed, freedRun{r, metadata})
	if metadata {
		c.step.revoked += r.Count
	}
}
