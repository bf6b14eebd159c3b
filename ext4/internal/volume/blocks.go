package volume

import (
	"syscall"

	"github.com/duet/duet/ext4/internal/layout"
)

const (
	// treeReserve is how many blocks file contents leave for the extent trees that map them.
	treeReserve = 8
	// maxHeadroom is the most bytes that are skipped to let a file grow in place.
	maxHeadroom = 64 << 20
	// searchGroups is how many bitmaps are searched for a long run before a short one will do.
	searchGroups = 4
)

// space is the state of the allocators.
type space struct {
	free struct{ blocks, inodes int64 }
	// busy blocks are free in their bitmap but not to be had: a write to them
	// is in flight, or their release is not yet committed.
	busy      map[uint32]*busyBlocks
	busyCount int64
	// cursor is where the search for a new extent starts.
	cursor uint64
}

type busyBlocks struct {
	bitmap layout.Bitmap
	count  int64
}

// bitsOf places a run that lies in one group.
func (v *Volume) bitsOf(r layout.Run) (g, from, to uint32) {
	g = v.geo.GroupOf(r.Start)
	from = uint32(r.Start - v.geo.GroupBlocks(g).Start)
	return g, from, from + uint32(r.Count)
}

func (v *Volume) setBusy(r layout.Run, busy bool) {
	g, from, to := v.bitsOf(r)
	if v.busy[g] == nil {
		v.busy[g] = &busyBlocks{bitmap: make(layout.Bitmap, v.geo.BlockSize)}
	}
	change := int64(r.Count)
	if !busy {
		change = -change
	}
	v.busy[g].bitmap.Fill(from, to, busy)
	v.busyCount += change
	v.busy[g].count += change
	if v.busy[g].count == 0 {
		delete(v.busy, g)
	}
}

// findBlocks finds up to want available blocks in one group: at goal if that
// is available. Otherwise a file of size blocks gets as many again to grow
// into, because later searches start beyond those.
func (v *Volume) findBlocks(goal, want, size uint64) (layout.Run, error) {
	if v.inside(layout.Run{Start: goal, Count: 1}) {
		if r, err := v.bestRun(goal, goal+1, want); err != nil || r.Count > 0 {
			return r, err
		}
	}
	var best layout.Run
	at := v.cursor
	for i, searched := uint32(0), 0; i <= v.geo.Groups && best.Count < want && searched < searchGroups; i++ {
		if at < v.geo.FirstBlock || at >= v.geo.Blocks {
			at = v.geo.FirstBlock
		}
		end := v.geo.GroupBlocks(v.geo.GroupOf(at)).End()
		r, err := v.bestRun(at, end, want)
		if err != nil {
			return r, err
		}
		if r.Count > best.Count {
			best = r
		}
		if at = end; r.Count > 0 {
			searched++
		}
	}
	if best.Count == 0 {
		return best, syscall.ENOSPC
	}
	v.cursor = best.End() + min(size, uint64(maxHeadroom/v.geo.BlockSize), uint64(v.free.blocks)/32)
	return best, nil
}

// bestRun finds the first run of want blocks, or else the longest, that starts in a range of one group.
func (v *Volume) bestRun(start, end, want uint64) (best layout.Run, err error) {
	g, from, to := v.bitsOf(layout.Run{Start: start, Count: end - start})
	if v.group(g).FreeBlocks() == 0 {
		return best, nil
	}
	b, err := v.blockBitmap(g)
	if err != nil {
		return best, err
	}
	var busy layout.Bitmap
	if v.busy[g] != nil {
		busy = v.busy[g].bitmap
	}
	bitmap, blocks := layout.Bitmap(b.data), v.geo.GroupBlocks(g)
	for best.Count < want {
		if from = bitmap.Next(busy, from, to, false); from == to {
			break
		}
		stop := bitmap.Next(busy, from, uint32(min(blocks.Count, uint64(from)+want)), true)
		if count := uint64(stop - from); count > best.Count {
			best = layout.Run{Start: blocks.Start + uint64(from), Count: count}
		}
		from = stop
	}
	return best, nil
}

// reserve finds blocks for a file's contents and makes them busy. It is no part of a step.
func (v *Volume) reserve(goal, want, size uint64) (layout.Run, error) {
	available := v.free.blocks - v.busyCount - treeReserve
	if available <= 0 {
		return layout.Run{}, syscall.ENOSPC
	}
	r, err := v.findBlocks(goal, min(want, uint64(available)), size)
	if err == nil {
		v.setBusy(r, true)
	}
	return r, err
}

// markBlocks gives an inode a run of one group, or takes it away.
func (v *Volume) markBlocks(in inode, r layout.Run, used bool) error {
	g, from, to := v.bitsOf(r)
	b, err := v.blockBitmap(g)
	if err != nil {
		return err
	}
	bitmap := layout.Bitmap(b.data)
	if bitmap.Next(nil, from, to, used) < to {
		return v.damaged("inode %d and the bitmap disagree about block %d", in.ino, r.Start)
	}
	taken := int64(r.Count)
	if !used {
		taken = -taken
	}
	v.edit(b)
	bitmap.Fill(from, to, used)
	v.editGroup(g, func(d layout.Group) {
		d.SetFreeBlocks(uint32(int64(d.FreeBlocks()) - taken))
		v.geo.SetBitmapChecksum(d, layout.BlocksUninit, bitmap)
	})
	v.free.blocks -= taken
	v.editInode(in)
	v.geo.AddBlocks(in.Inode, taken)
	return nil
}

// newBlock allocates a blank block of metadata to an inode.
func (v *Volume) newBlock(in inode, as use, goal, size uint64) (*buffer, error) {
	r, err := v.findBlocks(goal, 1, size)
	if err != nil {
		return nil, err
	}
	if v.cached(r.Start) != nil {
		return nil, v.damaged("block %d is in use, but free in the bitmap", r.Start)
	}
	if err := v.markBlocks(in, r, true); err != nil {
		return nil, err
	}
	return v.blank(r.Start, in.role(as)), nil
}

// freeBlocks releases a run of one group. Blocks of metadata are revoked, so
// that no replay writes them over what comes after.
func (v *Volume) freeBlocks(in inode, r layout.Run, metadata bool) error {
	if err := v.ownable(in, r); err != nil {
		return err
	}
	if err := v.markBlocks(in, r, false); err != nil {
		return err
	}
	v.setBusy(r, true)
	s := &v.step
	s.undo = append(s.undo, func() { v.setBusy(r, false) })
	s.freed = append(s.freed, freedRun{r, metadata})
	if metadata {
		s.revoked += r.Count
	}
	return nil
}

func oneBlock(block uint64) layout.Run { return layout.Run{Start: block, Count: 1} }
