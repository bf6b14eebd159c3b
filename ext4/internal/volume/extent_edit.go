package volume

import (
	"syscall"

	"github.com/duet/duet/ext4/internal/layout"
)

// reshapable reports whether an inode's blocks can be added to or freed. Block
// pointers, which a volume converted from ext3 keeps, are only read.
func reshapable(in inode) error {
	if hasMap(in) && in.Flags()&layout.HasExtents == 0 && [layout.MapSize]byte(in.Map()) != [layout.MapSize]byte{} {
		return syscall.EPERM
	}
	return nil
}

// hasMap reports that the inode's Map locates blocks.
func hasMap(in inode) bool {
	kind := in.Kind()
	return kind == layout.Regular || kind == layout.Directory || kind == layout.Symlink && in.Size() >= layout.MapSize
}

// plantTree gives an extent tree to an inode that has none.
func (v *Volume) plantTree(in inode) error {
	if err := reshapable(in); err != nil || in.Flags()&layout.HasExtents != 0 {
		return err
	}
	v.editInode(in)
	in.SetFlags(in.Flags() | layout.HasExtents)
	layout.TreeNode(in.Map()).Reset(0)
	return nil
}

func (v *Volume) editLevel(p *treePath, i int) *treeLevel {
	v.editInode(p.in)
	if i > 0 {
		v.edit(p.levels[i].buffer)
	}
	return &p.levels[i]
}

// addExtent fills a hole with blocks that the inode has been given.
func (v *Volume) addExtent(in inode, e layout.Extent) error {
	if err := v.plantTree(in); err != nil {
		return err
	}
	for {
		var path treePath
		if err := v.descend(&path, in, e.Logical); err != nil {
			return err
		}
		leaf := path.leaf()
		if e.LogicalEnd() > leaf.endOfEntry() || leaf.at >= 0 && leaf.Extent(leaf.at).LogicalEnd() > e.Logical {
			return v.damaged("inode %d has extents that overlap", in.ino)
		}
		if v.placeExtent(&path, e) {
			return nil
		}
		if err := v.splitTree(&path); err != nil {
			return err
		}
	}
}

// placeExtent reports false if e needs a slot and the leaf has none.
func (v *Volume) placeExtent(p *treePath, e layout.Extent) bool {
	leaf := v.editLevel(p, p.depth)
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
		parent := v.editLevel(p, i)
		parent.SetKey(parent.at, e.Logical)
		at = parent.at
	}
	return true
}

// splitTree splits the lowest full node on the path whose parent has room, or deepens the tree.
func (v *Volume) splitTree(p *treePath) error {
	i := p.depth
	for i > 0 && p.levels[i-1].Full() {
		i--
	}
	if i == 0 && p.depth == layout.MaxTreeDepth {
		return syscall.EFBIG
	}
	b, err := v.newBlock(p.in, treeUse, 0, 0)
	if err != nil {
		return err
	}
	full, fresh := v.editLevel(p, i), layout.TreeNode(b.data)
	parent, at := full, 0
	if i == 0 {
		full.MoveTail(0, fresh)
		full.Reset(p.depth + 1)
	} else {
		keep := full.Len() / 2
		if full.at == full.Len()-1 && full.end == endOfFiles { // a file that grows leaves full nodes behind
			keep = full.at
		}
		full.MoveTail(keep, fresh)
		parent = v.editLevel(p, i-1)
		at = parent.at + 1
	}
	parent.Insert(at)
	parent.SetChild(at, fresh.Key(0), b.block)
	return nil
}

// markWritten records that part of an unwritten extent now holds data.
func (v *Volume) markWritten(in inode, part layout.Extent) error {
	var path treePath
	if err := v.descend(&path, in, part.Logical); err != nil {
		return err
	}
	leaf := v.editLevel(&path, path.depth)
	if leaf.at < 0 || leaf.Extent(leaf.at).LogicalEnd() < part.LogicalEnd() {
		return v.damaged("an extent of inode %d has vanished", in.ino)
	}
	whole := leaf.Extent(leaf.at)
	part.Unwritten = false
	if part.Logical > whole.Logical {
		leaf.SetExtent(leaf.at, whole.Slice(whole.Logical, part.Logical))
		if err := v.addExtent(in, part); err != nil {
			return err
		}
	} else {
		leaf.Remove(leaf.at)
		leaf.at--
		v.placeExtent(&path, part)
	}
	if part.LogicalEnd() == whole.LogicalEnd() {
		return nil
	}
	return v.addExtent(in, whole.Slice(part.LogicalEnd(), whole.LogicalEnd()))
}

// trim frees an inode's blocks from the end down to keep. It reports false if
// the step got long before that.
func (v *Volume) trim(in inode, keep uint64) (done bool, err error) {
	if err := reshapable(in); err != nil || !hasMap(in) || in.Flags()&layout.HasExtents == 0 {
		return true, err
	}
	for first := true; first || !v.step.long(); first = false {
		var path treePath
		if err := v.descend(&path, in, endOfFiles); err != nil {
			return false, err
		}
		leaf := path.leaf()
		switch {
		case leaf.at >= 0 && leaf.Extent(leaf.at).LogicalEnd() > keep:
			err = v.trimLastExtent(&path, keep)
		case leaf.at < 0 && path.depth > 0:
			err = v.pruneTree(&path)
		default:
			return true, v.flattenTree(&path)
		}
		if err != nil {
			return false, err
		}
	}
	return false, nil
}

// trimLastExtent frees as much of its end as lies in one group.
func (v *Volume) trimLastExtent(p *treePath, keep uint64) error {
	leaf := v.editLevel(p, p.depth)
	e := leaf.Extent(leaf.at)
	if err := v.ownable(p.in, e.Run); err != nil {
		return err
	}
	count := min(e.Count, e.LogicalEnd()-keep, e.End()-v.geo.GroupBlocks(v.geo.GroupOf(e.End()-1)).Start)
	e.Count -= count
	if e.Count > 0 {
		leaf.SetExtent(leaf.at, e)
	} else {
		leaf.Remove(leaf.at)
	}
	if err := v.freeBlocks(p.in, layout.Run{Start: e.End(), Count: count}, p.in.Kind() != layout.Regular); err != nil {
		return err
	}
	return v.pruneTree(p)
}

// pruneTree frees the empty nodes at the end of a path.
func (v *Volume) pruneTree(p *treePath) error {
	for i := p.depth; i > 0 && p.levels[i].Len() == 0; i-- {
		if err := v.freeBlocks(p.in, oneBlock(p.levels[i].buffer.block), true); err != nil {
			return err
		}
		parent := v.editLevel(p, i-1)
		parent.Remove(parent.at)
	}
	if p.levels[0].Len() == 0 {
		v.editLevel(p, 0).Reset(0)
	}
	return nil
}

// flattenTree moves the root's only child into the root, as long as it fits.
func (v *Volume) flattenTree(p *treePath) error {
	root := &p.levels[0]
	for i := 1; i <= p.depth && root.Len() == 1 && p.levels[i].Len() <= root.Cap(); i++ {
		child := v.editLevel(p, i)
		child.MoveTail(0, root.TreeNode)
		if err := v.freeBlocks(p.in, oneBlock(child.buffer.block), true); err != nil {
			return err
		}
	}
	return nil
}
