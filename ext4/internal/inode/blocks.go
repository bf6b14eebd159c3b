package inode

import (
	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/ext4/internal/metacache"
)

// CheckBlocks makes it damage if an inode refers to blocks that no file can own.
func (t *Table) CheckBlocks(in Inode, r layout.Run) error {
	if !t.alloc.Ownable(r) {
		return t.disk.Damaged("inode %d claims block %d, which no file can own", in.Ino, r.Start)
	}
	return nil
}

// TakeBlocks allocates a run in one group to an inode.
func (t *Table) TakeBlocks(in Inode, r layout.Run) error {
	if err := t.alloc.MarkBlocks(in.Ino, r, true); err != nil {
		return err
	}
	t.Edit(in)
	t.geo.AddBlocks(in.Inode, int64(r.Count))
	return nil
}

// NewBlock allocates a zeroed block of metadata to an inode. See Allocator.FindBlocks for goal and size.
func (t *Table) NewBlock(in Inode, as metacache.Use, goal, size uint64) (*metacache.Buffer, error) {
	r, err := t.alloc.FindBlocks(goal, 1, size)
	if err != nil {
		return nil, err
	}
	if t.cache.Lookup(r.Start) != nil {
		return nil, t.disk.Damaged("block %d is in use, but free in the bitmap", r.Start)
	}
	if err := t.TakeBlocks(in, r); err != nil {
		return nil, err
	}
	return t.cache.Zeroed(r.Start, in.Role(as)), nil
}

// FreeBlocks frees a run in one group that belongs to an inode.
func (t *Table) FreeBlocks(in Inode, r layout.Run, metadata bool) error {
	if err := t.CheckBlocks(in, r); err != nil {
		return err
	}
	if err := t.alloc.FreeBlocks(in.Ino, r, metadata); err != nil {
		return err
	}
	t.Edit(in)
	t.geo.AddBlocks(in.Inode, -int64(r.Count))
	return nil
}
