package alloc

import "github.com/duet/duet/ext4/internal/layout"

// Unused returns the blocks whose contents do not matter, as far as a group's
// descriptor and bitmap tell: its free blocks, and the end of its inode table that was never used.
func (a *Allocator) Unused(g uint32) (runs []layout.Run, err error) {
	b, err := a.blockBitmap(g)
	if err != nil {
		return nil, err
	}
	bitmap, blocks := layout.Bitmap(b.Data), a.geo.GroupBlocks(g)
	end := uint32(blocks.Count)
	for from := bitmap.Next(nil, 0, end, false); from < end; {
		to := bitmap.Next(nil, from, end, true)
		runs = append(runs, layout.Run{Start: blocks.Start + uint64(from), Count: uint64(to - from)})
		from = bitmap.Next(nil, to, end, false)
	}
	if d := a.Group(g); a.geo.LazyGroups() {
		used := a.geo.BlocksFor(int64(a.geo.InodesPerGroup-d.UnusedInodes()) * int64(a.geo.InodeSize))
		runs = append(runs, layout.Run{Start: d.InodeTable() + used, Count: a.geo.InodeTableBlocks() - used})
	}
	return runs, nil
}
