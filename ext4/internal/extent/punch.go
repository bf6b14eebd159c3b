package extent

import (
	"github.com/duet/duet/ext4/internal/inode"
	"github.com/duet/duet/ext4/internal/layout"
)

// Punch frees a regular file's blocks from one up to another, and returns how far
// it has come. It stops early if the step becomes long; call it again in another.
func (t *Trees) Punch(in inode.Inode, from, to uint64) (reached uint64, err error) {
	for first := true; from < to && (first || !t.cache.StepIsLong()); first = false {
		m, err := t.Map(in, from)
		if err != nil {
			return 0, err
		}
		m.Count = min(m.Count, to-from)
		if !m.Hole {
			m.Count = min(m.Count, t.geo.GroupBlocks(t.geo.GroupOf(m.Start)).End()-m.Start)
			if err := t.unmap(in, m.Extent); err != nil {
				return 0, err
			}
			if err := t.inodes.FreeBlocks(in, m.Run, false); err != nil {
				return 0, err
			}
		}
		from = m.LogicalEnd()
	}
	var path treePath
	if err := t.descend(&path, in, 0); err != nil {
		return 0, err
	}
	return from, t.flattenTree(&path)
}

// unmap takes a part of one extent out of the tree.
func (t *Trees) unmap(in inode.Inode, part layout.Extent) error {
	var path treePath
	if err := t.descend(&path, in, part.Logical); err != nil {
		return err
	}
	leaf := t.editLevel(&path, path.depth)
	whole := leaf.Extent(leaf.at)
	before, after := whole.Slice(whole.Logical, part.Logical), whole.Slice(part.LogicalEnd(), whole.LogicalEnd())
	switch {
	case before.Count > 0:
		leaf.SetExtent(leaf.at, before)
		if after.Count == 0 {
			return nil
		}
		return t.Add(in, after)
	case after.Count > 0:
		leaf.SetExtent(leaf.at, after)
	default:
		leaf.Remove(leaf.at)
	}
	if err := t.pruneTree(&path); err != nil {
		return err
	}
	// Each key is the first block beneath it.
	for i := path.depth; i > 0; i-- {
		child, parent := &path.levels[i], &path.levels[i-1]
		if child.Len() > 0 && parent.Key(parent.at) != child.Key(0) {
			t.editLevel(&path, i-1).SetKey(parent.at, child.Key(0))
		}
	}
	return nil
}
