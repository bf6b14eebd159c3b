package layout

import (
	"errors"
	"sort"
)

// An Extent maps Count blocks of a file from Logical on. An unwritten one reads as zeroes.
type Extent struct {
	Logical uint64
	Run
	Unwritten bool
}

// LogicalEnd is the file's first block after the extent.
func (e Extent) LogicalEnd() uint64 { return e.Logical + e.Count }

// Slice is the part from one of the file's blocks up to another.
func (e Extent) Slice(from, to uint64) Extent {
	return Extent{from, Run{e.Start + from - e.Logical, to - from}, e.Unwritten}
}

// Joins reports that e and next can be stored as one extent.
func (e Extent) Joins(next Extent) bool {
	longest := uint64(MaxExtentBlocks)
	if e.Unwritten {
		longest = MaxUnwrittenBlocks
	}
	return e.Unwritten == next.Unwritten && e.LogicalEnd() == next.Logical && e.End() == next.Start && e.Count+next.Count <= longest
}

const (
	// MaxExtentBlocks is the longest extent. A longer length marks an unwritten one.
	MaxExtentBlocks = 1 << 15
	// MaxUnwrittenBlocks is the longest unwritten extent.
	MaxUnwrittenBlocks = MaxExtentBlocks - 1
	// MaxTreeDepth is enough for a file with an extent per block.
	MaxTreeDepth = 5

	extentMagic = 0xF30A
	// slotSize is the size of the header, and of each extent or child.
	slotSize = 12
)

// A TreeNode is a node of an extent tree: an inode's Map, or a block. At depth
// zero it holds extents, and otherwise children.
type TreeNode []byte

// Reset makes an empty node.
func (t TreeNode) Reset(depth int) {
	clear(t)
	le.PutUint16(t, extentMagic)
	le.PutUint16(t[4:], uint16(len(t)/slotSize-1))
	le.PutUint16(t[6:], uint16(depth))
}

func (t TreeNode) Len() int          { return int(le.Uint16(t[2:])) }
func (t TreeNode) Cap() int          { return int(le.Uint16(t[4:])) }
func (t TreeNode) Depth() int        { return int(le.Uint16(t[6:])) }
func (t TreeNode) Full() bool        { return t.Len() == t.Cap() }
func (t TreeNode) setLen(n int)      { le.PutUint16(t[2:], uint16(n)) }
func (t TreeNode) from(i int) []byte { return t[slotSize*(i+1):] }

// Key is the first of the file's blocks that entry i covers.
func (t TreeNode) Key(i int) uint64         { return uint64(le.Uint32(t.from(i))) }
func (t TreeNode) SetKey(i int, key uint64) { le.PutUint32(t.from(i), uint32(key)) }

// Search finds the last entry that starts at or before a block, or -1.
func (t TreeNode) Search(logical uint64) int {
	return sort.Search(t.Len(), func(i int) bool { return t.Key(i) > logical }) - 1
}

func (t TreeNode) Child(i int) uint64 {
	return uint64(le.Uint32(t.from(i)[4:])) | uint64(le.Uint16(t.from(i)[8:]))<<32
}

func (t TreeNode) SetChild(i int, key, block uint64) {
	t.SetKey(i, key)
	le.PutUint64(t.from(i)[4:], block)
}

func (t TreeNode) Extent(i int) Extent {
	slot := t.from(i)
	e := Extent{Logical: t.Key(i)}
	e.Start = uint64(le.Uint16(slot[6:]))<<32 | uint64(le.Uint32(slot[8:]))
	e.Count = uint64(le.Uint16(slot[4:]))
	if e.Count > MaxExtentBlocks {
		e.Count, e.Unwritten = e.Count-MaxExtentBlocks, true
	}
	return e
}

func (t TreeNode) SetExtent(i int, e Extent) {
	if e.Unwritten {
		e.Count += MaxExtentBlocks
	}
	t.SetKey(i, e.Logical)
	le.PutUint16(t.from(i)[4:], uint16(e.Count))
	le.PutUint16(t.from(i)[6:], uint16(e.Start>>32))
	le.PutUint32(t.from(i)[8:], uint32(e.Start))
}

// Insert opens a slot at i in a node that is not full.
func (t TreeNode) Insert(i int) {
	copy(t.from(i+1), t.from(i)[:slotSize*(t.Len()-i)])
	t.setLen(t.Len() + 1)
}

// Remove closes the slot at i.
func (t TreeNode) Remove(i int) {
	copy(t.from(i), t.from(i + 1)[:slotSize*(t.Len()-i-1)])
	t.setLen(t.Len() - 1)
}

// MoveTail resets to, which must have the room, and moves there the entries from i on.
func (t TreeNode) MoveTail(i int, to TreeNode) {
	to.Reset(t.Depth())
	copy(to.from(0), t.from(i)[:slotSize*(t.Len()-i)])
	to.setLen(t.Len() - i)
	t.setLen(i)
}

// SetChecksum sets the checksum of a node that is a block.
func (t TreeNode) SetChecksum(sum Sum) {
	if sum.On {
		le.PutUint32(t.from(t.Cap()), t.checksum(sum.Seed))
	}
}

func (t TreeNode) checksum(seed CRC) uint32 { return uint32(seed.Bytes(t[:slotSize*(t.Cap()+1)])) }

// Check checks all but where the entries point. The root has no checksum: pass the zero Sum.
func (t TreeNode) Check(sum Sum) error {
	switch {
	case le.Uint16(t) != extentMagic:
		return errors.New("not a node of an extent tree")
	case t.Cap() < 3 || t.Cap() > len(t)/slotSize-1 || t.Len() > t.Cap():
		return errors.New("impossible number of extents")
	case t.Depth() > MaxTreeDepth || t.Depth() > 0 && t.Len() == 0:
		return errors.New("impossible depth of an extent tree")
	case sum.On && le.Uint32(t.from(t.Cap())) != t.checksum(sum.Seed):
		return errChecksum
	}
	next := uint64(0)
	for i := range t.Len() {
		key, count := t.Key(i), uint64(1)
		if t.Depth() == 0 {
			count = t.Extent(i).Count
		}
		if key < next || count == 0 || key+count > MaxFileBlocks {
			return errors.New("extents that are empty or out of order")
		}
		next = key + count
	}
	return nil
}
