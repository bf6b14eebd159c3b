package extent

import (
	"github.com/duet/duet/ext4/internal/alloc"
	"github.com/duet/duet/ext4/internal/disk"
	"github.com/duet/duet/ext4/internal/inode"
	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/ext4/internal/metacache"
)

// EndOfFiles is a block number past every block of every file.
const EndOfFiles = layout.MaxFileBlocks + 1

// A Mapping says where a range of a file lies on the disk. In a hole, Start is
// the best block for a write to go to, or zero.
type Mapping struct {
	layout.Extent
	Hole bool
}

// HasData reports that the range does not simply read as zeroes.
func (m Mapping) HasData() bool { return !m.Hole && !m.Unwritten }

func holeIn(from, to uint64) Mapping {
	return Mapping{Hole: true, Extent: layout.Extent{Logical: from, Run: layout.Run{Count: to - from}}}
}

// Trees gives access to the extent tree of any inode of a volume.
type Trees struct {
	geo    *layout.Geometry
	disk   *disk.Disk
	cache  *metacache.Cache
	inodes *inode.Table
}

// New returns a volume's trees.
func New(geo *layout.Geometry, d *disk.Disk, cache *metacache.Cache, inodes *inode.Table) *Trees {
	return &Trees{geo, d, cache, inodes}
}

// Map returns the longest mapping that starts at one of a file's blocks.
func (t *Trees) Map(in inode.Inode, logical uint64) (Mapping, error) {
	if in.Flags()&layout.HasExtents == 0 {
		return t.mapByPointers(in, logical)
	}
	var path treePath
	if err := t.descend(&path, in, logical); err != nil {
		return Mapping{}, err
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
	return Mapping{Extent: e.Slice(logical, e.LogicalEnd())}, t.inodes.CheckBlocks(in, e.Run)
}

// These bound the memory that a crafted journal can take. The longest that
// mke2fs makes is in about 40,000 pieces if it has block pointers of 1 KiB.
const (
	maxOwnBlocks = 10_240_000
	maxOwnPieces = 1 << 16
)

// MapWhole maps one of the volume's own files, such as the journal. A hole or a repeated block is damage.
func (t *Trees) MapWhole(in inode.Inode) ([]layout.Extent, error) {
	blocks := uint64(in.Size()) / uint64(t.geo.BlockSize)
	if in.Kind() != layout.Regular || blocks > min(t.geo.Blocks, maxOwnBlocks) {
		return nil, t.disk.Damaged("inode %d is not a file of a possible size", in.Ino)
	}
	var extents []layout.Extent
	for logical := uint64(0); logical < blocks; {
		m, err := t.Map(in, logical)
		if err != nil {
			return nil, err
		}
		if m.Hole {
			return nil, t.disk.Damaged("inode %d has a hole", in.Ino)
		}
		if len(extents) == maxOwnPieces {
			return nil, t.disk.Damaged("inode %d is in more than %d pieces", in.Ino, maxOwnPieces)
		}
		e := m.Slice(logical, min(blocks, m.LogicalEnd()))
		extents, logical = append(extents, e), e.LogicalEnd()
	}
	if _, apart := alloc.ZonesOf(nil, extents).Merged(); !apart {
		return nil, t.disk.Damaged("inode %d has a block twice", in.Ino)
	}
	return extents, nil
}

// A treeLevel is a node on the way to a block, and the entry that leads on.
type treeLevel struct {
	layout.TreeNode
	buffer *metacache.Buffer // nil for the root
	at     int               // -1 in a leaf whose extents all start later
	end    uint64            // where the next node at this depth starts
}

func (l *treeLevel) endOfEntry() uint64 {
	if l.at+1 < l.Len() {
		return l.Key(l.at + 1)
	}
	return l.end
}

// A treePath leads from the root, at zero, to a leaf.
type treePath struct {
	in     inode.Inode
	levels [layout.MaxTreeDepth + 1]treeLevel
	depth  int
}

func (p *treePath) leaf() *treeLevel { return &p.levels[p.depth] }

// descend fills a path with the way to the leaf that covers a block of the file.
func (t *Trees) descend(p *treePath, in inode.Inode, logical uint64) error {
	root := layout.TreeNode(in.Map())
	if err := root.Check(layout.Sum{}); err != nil {
		return t.disk.Damaged("inode %d: %v", in.Ino, err)
	}
	p.in, p.depth, p.levels[0] = in, root.Depth(), treeLevel{TreeNode: root, end: EndOfFiles}
	for i := range p.depth {
		parent := &p.levels[i]
		parent.at = max(0, parent.Search(logical))
		child, err := t.child(in, parent)
		if err != nil {
			return err
		}
		p.levels[i+1] = child
	}
	p.leaf().at = p.leaf().Search(logical)
	return nil
}

// child loads the node that a level's entry points to, and checks that it fits there.
func (t *Trees) child(in inode.Inode, parent *treeLevel) (treeLevel, error) {
	block := parent.Child(parent.at)
	if err := t.inodes.CheckBlocks(in, layout.OneBlock(block)); err != nil {
		return treeLevel{}, err
	}
	b, err := t.cache.Get(block, in.Role(metacache.TreeUse), func(data []byte) error { return layout.TreeNode(data).Check(in.Sum) })
	if err != nil {
		return treeLevel{}, err
	}
	child := treeLevel{TreeNode: b.Data, buffer: b, end: parent.endOfEntry()}
	fits := child.Depth() == parent.Depth()-1
	if last := child.Len() - 1; fits && last >= 0 {
		fits = child.Key(0) >= parent.Key(parent.at) && child.Key(last) < child.end &&
			(child.Depth() > 0 || child.Extent(last).LogicalEnd() <= child.end)
	}
	if !fits {
		return child, t.disk.Damaged("block %d does not fit its place in the extent tree of inode %d", block, in.Ino)
	}
	return child, nil
}
