package volume

import (
	"github.com/duet/duet/ext4/internal/layout"
)

// endOfFiles is past every block of every file.
const endOfFiles = layout.MaxFileBlocks + 1

// A mapping is a stretch of a file. In a hole, Start is where a write should
// best go, or zero.
type mapping struct {
	layout.Extent
	hole bool
}

func (m mapping) hasData() bool { return !m.hole && !m.Unwritten }

func holeIn(from, to uint64) mapping {
	return mapping{hole: true, Extent: layout.Extent{Logical: from, Run: layout.Run{Count: to - from}}}
}

// mapBlock says how a file is stored from one of its blocks on.
func (v *Volume) mapBlock(in inode, logical uint64) (mapping, error) {
	if in.Flags()&layout.HasExtents == 0 {
		return v.mapByPointers(in, logical)
	}
	var path treePath
	if err := v.descend(&path, in, logical); err != nil {
		return mapping{}, err
	}
	leaf := path.leaf()
	m := holeIn(logical, leaf.endOfEntry())
	if leaf.at < 0 {
		return m, nil
	}
	e := leaf.Extent(leaf.at)
	if logical >= e.LogicalEnd() {
		m.Start = e.Start + logical - e.Logical
		return m, nil
	}
	return mapping{Extent: e.Slice(logical, e.LogicalEnd())}, v.ownable(in, e.Run)
}

// These bound the memory that a crafted journal can take. The longest that
// mke2fs makes is in about 40,000 pieces if it has block pointers of 1 KiB.
const (
	maxOwnBlocks = 10_240_000
	maxOwnPieces = 1 << 16
)

// allExtents maps one of the volume's own files, which have no holes and no block twice.
func (v *Volume) allExtents(in inode) ([]layout.Extent, error) {
	blocks := uint64(in.Size()) / uint64(v.geo.BlockSize)
	if in.Kind() != layout.Regular || blocks > min(v.geo.Blocks, maxOwnBlocks) {
		return nil, v.damaged("inode %d is not a file of a possible size", in.ino)
	}
	var extents []layout.Extent
	for logical := uint64(0); logical < blocks; {
		m, err := v.mapBlock(in, logical)
		if err != nil {
			return nil, err
		}
		if m.hole {
			return nil, v.damaged("inode %d has a hole", in.ino)
		}
		if len(extents) == maxOwnPieces {
			return nil, v.damaged("inode %d is in more than %d pieces", in.ino, maxOwnPieces)
		}
		e := m.Slice(logical, min(blocks, m.LogicalEnd()))
		extents, logical = append(extents, e), e.LogicalEnd()
	}
	if _, apart := zonesOf(nil, extents).merged(); !apart {
		return nil, v.damaged("inode %d has a block twice", in.ino)
	}
	return extents, nil
}

// A treeLevel is a node on the way to a block, and the entry that leads on.
type treeLevel struct {
	layout.TreeNode
	buffer *buffer // nil for the root
	at     int     // -1 in a leaf whose extents all start later
	end    uint64  // where the next node at this depth starts
}

func (l *treeLevel) endOfEntry() uint64 {
	if l.at+1 < l.Len() {
		return l.Key(l.at + 1)
	}
	return l.end
}

// A treePath leads from the root, at zero, to a leaf.
type treePath struct {
	in     inode
	levels [layout.MaxTreeDepth + 1]treeLevel
	depth  int
}

func (p *treePath) leaf() *treeLevel { return &p.levels[p.depth] }

func (v *Volume) descend(p *treePath, in inode, logical uint64) error {
	root := layout.TreeNode(in.Map())
	if err := root.Check(layout.Sum{}); err != nil {
		return v.damaged("inode %d: %v", in.ino, err)
	}
	p.in, p.depth, p.levels[0] = in, root.Depth(), treeLevel{TreeNode: root, end: endOfFiles}
	for i := range p.depth {
		parent := &p.levels[i]
		parent.at = max(0, parent.Search(logical))
		child, err := v.child(in, parent)
		if err != nil {
			return err
		}
		p.levels[i+1] = child
	}
	p.leaf().at = p.leaf().Search(logical)
	return nil
}

func (v *Volume) child(in inode, parent *treeLevel) (treeLevel, error) {
	block := parent.Child(parent.at)
	if err := v.ownable(in, oneBlock(block)); err != nil {
		return treeLevel{}, err
	}
	b, err := v.buffer(block, in.role(treeUse), func(data []byte) error { return layout.TreeNode(data).Check(in.sum) })
	if err != nil {
		return treeLevel{}, err
	}
	child := treeLevel{TreeNode: b.data, buffer: b, end: parent.endOfEntry()}
	fits := child.Depth() == parent.Depth()-1
	if last := child.Len() - 1; fits && last >= 0 {
		fits = child.Key(0) >= parent.Key(parent.at) && child.Key(last) < child.end &&
			(child.Depth() > 0 || child.Extent(last).LogicalEnd() <= child.end)
	}
	if !fits {
		return child, v.damaged("block %d does not fit its place in the extent tree of inode %d", block, in.ino)
	}
	return child, nil
}
