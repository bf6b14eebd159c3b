package volume

import (
	"encoding/binary"

	"github.com/duet/duet/ext4/internal/layout"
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

func (v *Volume) mapByPointers(in inode, logical uint64) (mapping, error) {
	if logical < directPointers {
		return v.mapPointerRun(in, logical, in.Map()[pointerSize*logical:pointerSize*directPointers])
	}
	perBlock := uint64(v.geo.BlockSize / pointerSize)
	offset, span, tree := logical-directPointers, perBlock, uint64(0)
	for offset >= span {
		if offset, span, tree = offset-span, span*perBlock, tree+1; tree == pointerTrees {
			return holeIn(logical, endOfFiles), nil
		}
	}
	// block covers span of the file's blocks, of which logical is at offset.
	for block := pointer(in.Map(), directPointers+tree); block != 0; {
		if err := v.ownable(in, oneBlock(block)); err != nil {
			return mapping{}, err
		}
		b, err := v.buffer(block, in.role(pointersUse), nil)
		if err != nil {
			return mapping{}, err
		}
		if span /= perBlock; span == 1 {
			return v.mapPointerRun(in, logical, b.data[pointerSize*offset:])
		}
		block, offset = pointer(b.data, offset/span), offset%span
	}
	return holeIn(logical, logical+span-offset), nil
}

// mapPointerRun maps the first pointer of a table, and those that follow on from it.
func (v *Volume) mapPointerRun(in inode, logical uint64, table []byte) (mapping, error) {
	r := oneBlock(pointer(table, 0))
	if r.Start == 0 {
		return holeIn(logical, logical+1), nil
	}
	for r.Count < uint64(len(table)/pointerSize) && pointer(table, r.Count) == r.End() {
		r.Count++
	}
	return mapping{Extent: layout.Extent{Logical: logical, Run: r}}, v.ownable(in, r)
}
