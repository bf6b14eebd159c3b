package metacache

import "github.com/duet/duet/ext4/internal/layout"

// A Use is what a block of metadata holds.
type Use uint8

// The uses of a block.
const (
	// Unchecked is for a block that nothing has checked yet, and for inode
	// tables and group descriptors, whose entries are checked one by one.
	Unchecked Use = iota
	BitmapUse
	TreeUse     // a node of an extent tree
	PointersUse // block pointers of ext2 and ext3
	LeafUse     // a directory's names
	IndexRootUse
	IndexNodeUse
	TargetUse // a symbolic link's target
	XattrUse
	OrphansUse
	superUse
)

// A Role is what a buffer was checked as. A block that turns up in two roles is damage.
type Role struct {
	Use Use
	// Owner is the inode that the block belongs to, or zero.
	Owner uint32
	Sum   layout.Sum
}

// A Buffer is the current version of a block of metadata. Call Cache.Edit before changing it.
type Buffer struct {
	Block uint64
	Data  []byte
	Role  Role
}

// setChecksum is for the kinds of block that have one checksum over all their contents.
func (b *Buffer) setChecksum(geo *layout.Geometry) {
	switch sum := b.Role.Sum; b.Role.Use {
	case TreeUse:
		layout.TreeNode(b.Data).SetChecksum(sum)
	case LeafUse:
		layout.SetLeafChecksum(b.Data, sum)
	case IndexRootUse, IndexNodeUse:
		layout.SetIndexChecksum(b.Data, b.Role.Use == IndexRootUse, sum)
	case XattrUse:
		layout.XattrBlock(b.Data).SetChecksum(b.Block, sum)
	case OrphansUse:
		layout.OrphanBlock(b.Data).SetChecksum(b.Block, sum)
	case superUse: // a copy from the journal must not end the need to replay the journal
		geo.SuperIn(b.Data).SetRecoveryFlag(true)
	}
}
