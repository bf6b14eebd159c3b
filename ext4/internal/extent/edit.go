package extent

import (
	"syscall"

	"github.com/duet/duet/ext4/internal/inode"
	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/ext4/internal/metacache"
)

// CheckResizable gives EPERM for an inode whose blocks cannot be added to or
// freed, because it has block pointers from before the volume became ext4.
func CheckResizable(in inode.Inode) error {
	if HasMap(in) && in.Flags()&layout.HasExtents == 0 && [layout.MapSize]byte(in.Map()) != [layout.MapSize]byte{} {
		return syscall.EPERM
	}
	return nil
}

// HasMap reports that the inode's Map locates blocks, and holds no link target or device number.
func HasMap(in inode.Inode) bool {
	kind := in.Kind()
	return kind == layout.Regular || kind == layout.Directory || kind == layout.Symlink && in.Size() >= layout.MapSize
}

// Ensure gives an empty extent tree to an inode that has none.
func (t *Trees) Ensure(in inode.Inode) error {
	if err := CheckResizable(in); err != nil || in.Flags()&layout.HasExtents != 0 {
		return err
	}
	t.inodes.Edit(in)
	in.SetFlags(in.Flags() | layout.HasExtents)
	layout.TreeNode(in.Map()).Reset(0)
	return nil
}

func (t *Trees) editLevel(p *treePath, i int) *treeLevel {
	t.inodes.Edit(p.in)
	if i > 0 {
		t.cache.Edit(p.levels[i].buffer)
	}
	return &p.levels[i]
}

// Add fills a hole with blocks that have been allocated to the inode.
func (t *Trees) Add(in inode.Inode, e layout.Extent) error {
	if err := t.Ensure(in); err != nil {
		return err
	}
	for {
		var path treePath
		if err := t.descend(&path, in, e.Logical); err != nil {
			return err
		}
		leaf := path.leaf()
		if e.LogicalEnd() > leaf.endOfEntry() || leaf.at >= 0 && leaf.Extent(leaf.at).LogicalEnd() > e.Logical {
			return t.disk.Damaged("inode %d has extents that overlap", in.Ino)
		}
		if t.placeExtent(&path, e) {
			return nil
		}
		if err := t.splitTree(&path); err != nil {
			return err
		}
	}
}

// placeExtent puts e in the path's leaf, merged with its neighbours if it can be.
// It reports false if e needs a slot and the leaf has none.
func (t *Trees) placeExtent(p *treePath, e layout.Extent) bool {
	leaf := t.editLevel(p, p.depth)
	at := leaf.at + 1
	if at < leaf.Len() && e.Joins(leaf.Extent(at)) {
		e.Count += leaf.Extent(at).Count
		leaf.Remove(at)
	}
	if at > 0 && leaf.Extent(at-1).Joins(e) {
		before := leaf.Extent(at - 1)
		before.Count += e.Count
		leaf.SetExtent(at-1, before)
		return true
	}
	if leaf.Full() {
		return false
	}
	leaf.Insert(at)
	leaf.SetExtent(at, e)
	// Each key is the first block beneath it.
	for i := p.depth - 1; i >= 0 && at == 0; i-- {
		parent := t.editLevel(p, i)
		parent.SetKey(parent.at, e.Logical)
		at = parent.at
	}
	return true
}

// splitTree splits the lowest full node on the path whose parent has room, or deepens the tree.
func (t *Trees) splitTree(p *treePath) error {
	i := p.depth
	for i > 0 && p.levels[i-1].Full() {
		i--
	}
	if i == 0 && p.depth == layout.MaxTreeDepth {
		return syscall.EFBIG
	}
	b, err := t.inodes.NewBlock(p.in, metacache.TreeUse, 0, 0)
	if err != nil {
		return err
	}
	full, fresh := t.editLevel(p, i), layout.TreeNode(b.Data)
	parent, at := full, 0
	if i == 0 {
		full.MoveTail(0, fresh)
		full.Reset(p.depth + 1)
	} else {
		keep := full.Len() / 2
		if full.at == full.Len()-1 && full.end == EndOfFiles { // a file that grows leaves full nodes behind
			keep = full.at
		}
		full.MoveTail(keep, fresh)
		parent = t.editLevel(p, i-1)
		at = parent.at + 1
	}
	parent.Insert(at)
	parent.SetChild(at, fresh.Key(0), b.Block)
	return nil
}

// MarkWritten records that part of an unwritten extent now holds data.
func (t *Trees) MarkWritten(in inode.Inode, part layout.Extent) error {
	var path treePath
	if err := t.descend(&path, in, part.Logical); err != nil {
		return err
	}
	leaf := t.editLevel(&path, path.depth)
	if leaf.at < 0 || leaf.Extent(leaf.at).LogicalEnd() < part.LogicalEnd() {
		return t.disk.Damaged("an extent of inode %d has vanished", in.Ino)
	}
	whole := leaf.Extent(leaf.at)
	part.Unwritten = false
	if part.Logical > whole.Logical {
		leaf.SetExtent(leaf.at, whole.Slice(whole.Logical, part.Logical))
		if err := t.Add(in, part); err != nil {
			return err
		}
	} else {
		leaf.Remove(leaf.at)
		leaf.at--
		t.placeExtent(&path, part)
	}
	if part.LogicalEnd() == whole.LogicalEnd() {
		return nil
	}
	return t.Add(in, whole.Slice(part.LogicalEnd(), whole.LogicalEnd()))
}

// Trim frees an inode's blocks from the end, until keep blocks of the file are
// left. It reports false if the step became long first; call it again in another.
func (t *Trees) Trim(in inode.Inode, keep uint64) (done bool, err error) {
	if err := CheckResizable(in); err != nil || !HasMap(in) || in.Flags()&layout.HasExtents == 0 {
		return true, err
	}
	for first := true; first || !t.cache.StepIsLong(); first = false {
		var path treePath
		if err := t.descend(&path, in, EndOfFiles); err != nil {
			return false, err
		}
		leaf := path.leaf()
		switch {
		case leaf.at >= 0 && leaf.Extent(leaf.at).LogicalEnd() > keep:
			err = t.trimLastExtent(&path, keep)
		case leaf.at < 0 && path.depth > 0:
			err = t.pruneTree(&path)
		default:
			return true, t.flattenTree(&path)
		}
		if err != nil {
			return false, err
		}
	}
	return false, nil
}

// trimLastExtent frees as much of the last extent's end as lies in one group.
func (t *Trees) trimLastExtent(p *treePath, keep uint64) error {
	leaf := t.editLevel(p, p.depth)
	e := leaf.Extent(leaf.at)
	if err := t.inodes.CheckBlocks(p.in, e.Run); err != nil {
		return err
	}
	count := min(e.Count, e.LogicalEnd()-keep, e.End()-t.geo.GroupBlocks(t.geo.GroupOf(e.End()-1)).Start)
	e.Count -= count
	if e.Count > 0 {
		leaf.SetExtent(leaf.at, e)
	} else {
		leaf.Remove(leaf.at)
	}
	if err := t.inodes.FreeBlocks(p.in, layout.Run{Start: e.End(), Count: count}, p.in.Kind() != layout.Regular); err != nil {
		return err
	}
	return t.pruneTree(p)
}

// pruneTree frees the empty nodes at the end of a path.
func (t *Trees) pruneTree(p *treePath) error {
	for i := p.depth; i > 0 && p.levels[i].Len() == 0; i-- {
		if err := t.inodes.FreeBlocks(p.in, layout.OneBlock(p.levels[i].buffer.Block), true); err != nil {
			return err
		}
		parent := t.editLevel(p, i-1)
		parent.Remove(parent.at)
	}
	if p.levels[0].Len() == 0 {
		t.editLevel(p, 0).Reset(0)
	}
	return nil
}

// flattenTree moves the root's only child into the root, as long as it fits.
func (t *Trees) flattenTree(p *treePath) error {
	root := &p.levels[0]
	for i := 1; i <= p.depth && root.Len() == 1 && p.levels[i].Len() <= root.Cap(); i++ {
		child := t.editLevel(p, i)
		child.MoveTail(0, root.TreeNode)
		if err := t.inodes.FreeBlocks(p.in, layout.OneBlock(child.buffer.Block), true); err != nil {
			return err
		}
	}
	return nil
}
