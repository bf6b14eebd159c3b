package alloc

import (
	"syscall"

	"github.com/duet/duet/ext4/internal/layout"
)

const (
	// TreeReserve is how many blocks file contents leave for the extent trees that map them.
	TreeReserve = 8
	// maxHeadroom is the most bytes that are skipped to let a file grow in place.
	maxHeadroom = 64 << 20
	// searchGroups is how many bitmaps are searched for a long run before a short one will do.
	searchGroups = 4
)

type busyBlocks struct {
	bitmap layout.Bitmap
	count  int64
}

// bitsOf locates in its group's bitmap a run that lies in one group.
func (a *Allocator) bitsOf(r layout.Run) (g, from, to uint32) {
	g = a.geo.GroupOf(r.Start)
	from = uint32(r.Start - a.geo.GroupBlocks(g).Start)
	return g, from, from + uint32(r.Count)
}

func (a *Allocator) setBusy(r layout.Run, busy bool) {
	g, from, to := a.bitsOf(r)
	if a.busy[g] == nil {
		a.busy[g] = &busyBlocks{bitmap: make(layout.Bitmap, a.geo.BlockSize)}
	}
	change := int64(r.Count)
	if !busy {
		change = -change
	}
	a.busy[g].bitmap.Fill(from, to, busy)
	a.busyCount += change
	a.busy[g].count += change
	if a.busy[g].count == 0 {
		delete(a.busy, g)
	}
}

// Busy is the number of blocks that are free, but cannot be allocated yet.
func (a *Allocator) Busy() int64 { return a.busyCount }

// Unbusy ends the wait of blocks from Reserve or FreeBlocks.
func (a *Allocator) Unbusy(r layout.Run) { a.setBusy(r, false) }

// FindBlocks finds up to want available blocks in one group, at goal if that
// block is available. Otherwise it leaves as many blocks after them as the file
// has already, which is size, so that the file can grow in place.
func (a *Allocator) FindBlocks(goal, want, size uint64) (layout.Run, error) {
	if a.Inside(layout.Run{Start: goal, Count: 1}) {
		if r, err := a.bestRun(goal, goal+1, want); err != nil || r.Count > 0 {
			return r, err
		}
	}
	var best layout.Run
	at := a.Cursor
	for i, searched := uint32(0), 0; i <= a.geo.Groups && best.Count < want && searched < searchGroups; i++ {
		if at < a.geo.FirstBlock || at >= a.geo.Blocks {
			at = a.geo.FirstBlock
		}
		end := a.geo.GroupBlocks(a.geo.GroupOf(at)).End()
		r, err := a.bestRun(at, end, want)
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
	a.Cursor = best.End() + min(size, uint64(maxHeadroom/a.geo.BlockSize), uint64(a.free.Blocks)/32)
	return best, nil
}

// bestRun finds the first run of want blocks, or else the longest, that starts in a range of one group.
func (a *Allocator) bestRun(start, end, want uint64) (best layout.Run, err error) {
	g, from, to := a.bitsOf(layout.Run{Start: start, Count: end - start})
	if a.Group(g).FreeBlocks() == 0 {
		return best, nil
	}
	b, err := a.blockBitmap(g)
	if err != nil {
		return best, err
	}
	var busy layout.Bitmap
	if a.busy[g] != nil {
		busy = a.busy[g].bitmap
	}
	bitmap, blocks := layout.Bitmap(b.Data), a.geo.GroupBlocks(g)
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

// Reserve finds blocks for a file's contents, and keeps them busy until Unbusy. It needs no step.
func (a *Allocator) Reserve(goal, want, size uint64) (layout.Run, error) {
	available := a.free.Blocks - a.busyCount - TreeReserve
	if available <= 0 {
		return layout.Run{}, syscall.ENOSPC
	}
	r, err := a.FindBlocks(goal, min(want, uint64(available)), size)
	if err == nil {
		a.setBusy(r, true)
	}
	return r, err
}

// MarkBlocks marks a run in one group as used by an inode, or as free.
func (a *Allocator) MarkBlocks(ino uint32, r layout.Run, used bool) error {
	g, from, to := a.bitsOf(r)
	b, err := a.blockBitmap(g)
	if err != nil {
		return err
	}
	bitmap := layout.Bitmap(b.Data)
	if bitmap.Next(nil, from, to, used) < to {
		return a.disk.Damaged("inode %d and the bitmap disagree about block %d", ino, r.Start)
	}
	taken := int64(r.Count)
	if !used {
		taken = -taken
	}
	a.cache.Edit(b)
	bitmap.Fill(from, to, used)
	a.editGroup(g, func(d layout.Group) {
		d.SetFreeBlocks(uint32(int64(d.FreeBlocks()) - taken))
		a.geo.SetBitmapChecksum(d, layout.BlocksUninit, bitmap)
	})
	a.free.Blocks -= taken
	return nil
}

// FreeBlocks frees a run in one group. The blocks stay busy until the committer calls Unbusy.
func (a *Allocator) FreeBlocks(ino uint32, r layout.Run, metadata bool) error {
	if err := a.MarkBlocks(ino, r, false); err != nil {
		return err
	}
	a.setBusy(r, true)
	a.cache.OnUndo(func() { a.setBusy(r, false) })
	a.cache.Freed(r, metadata)
	return nil
}
