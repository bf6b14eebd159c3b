package extent

import (
	"encoding/binary"

	"github.com/duet/duet/ext4/internal/inode"
	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/ext4/internal/metacache"
)

// An inode of ext2 or ext3 has twelve pointers to its first blocks, and then
// one each to trees of pointers that are one, two and three blocks deep.
const (
	directPointers = 12
	pointerTrees   = 3
	pointerSize    = 4
)

func pointer(table []byte, i uint64) uint64 {
	return uint64(binary.LittleEndian.Uint32(table[pointerSize*i:]))
}

func (t *Trees) mapByPointers(in inode.Inode, logical uint64) (Mapping, error) {
	if logical < directPointers {
		return t.mapPointerRun(in, logical, in.Map()[pointerSize*logical:pointerSize*directPointers])
	}
	perBlock := uint64(t.geo.BlockSize / pointerSize)
	offset, span, tree := logical-directPointers, perBlock, uint64(0)
	for offset >= span {
		if offset, span, tree = offset-span, span*perBlock, tree+1; tree == pointerTrees {
			return holeIn(logical, EndOfFiles), nil
		}
	}
	// block covers span of the file's blocks, of which logical is at offset.
	for block := pointer(in.Map(), directPointers+tree); block != 0; {
		if err := t.inodes.CheckBlocks(in, layout.OneBlock(block)); err != nil {
			return Mapping{}, err
		}
		b, err := t.cache.Get(block, in.Role(metacache.PointersUse), nil)
		if err != nil {
			return Mapping{}, err
		}
		if span /= perBlock; span == 1 {
			return t.mapPointerRun(in, logical, b.Data[pointerSize*offset:])
		}
		block, offset = pointer(b.Data, offset/span), offset%span
	}
	return holeIn(logical, logical+span-offset), nil
}

// mapPointerRun maps the first pointer of a table, and those that follow on from it.
func (t *Trees) mapPointerRun(in inode.Inode, logical uint64, table []byte) (Mapping, error) {
	r := layout.OneBlock(pointer(table, 0))
	if r.Start == 0 {
		return holeIn(logical, logical+1), nil
	}
	for r.Count < uint64(len(table)/pointerSize) && pointer(table, r.Count) == r.End() {
		r.Count++
	}
	return Mapping{Extent: layout.Extent{Logical: logical, Run: r}}, t.inodes.CheckBlocks(in, r)
}
