package volume

import (
	"math"
	"slices"
	"sync"

	"github.com/duet/duet/ext4/internal/datacache"
	"github.com/duet/duet/ext4/internal/readcache"
)

// openFiles is the table of the files that are held, or whose contents a call is using.
type openFiles struct {
	mu    *sync.Mutex // the volume's lock
	files map[uint32]*openFile
	// spare is a range that nobody uses, or nil.
	spare *blockRange
}

// An openFile keeps an inode from being deleted.
type openFile struct {
	holds int
	// ranges are in the order of their arrival, one for each call in progress.
	ranges   []*blockRange
	released sync.Cond
	unlinked bool
}

// A blockRange is a lock on some of a file's blocks. Whatever changes a file's contents holds an exclusive one.
type blockRange struct {
	from, to  uint64
	exclusive bool
	// keepsBefore is an offset before which an exclusive range changes nothing, so that those pages stay cached.
	keepsBefore int64

	// update hides the pages of an exclusive range from the readers that take no lock.
	update readcache.Update
}

var wholeFile = blockRange{to: math.MaxUint64, exclusive: true}

// newRange is new(r), but allocates nothing for a writer that runs alone.
func (t *openFiles) newRange(r blockRange) *blockRange {
	s := t.spare
	if s == nil {
		s = new(blockRange)
	}
	*s, t.spare = r, nil
	return s
}

// recycle takes a range that has been released.
func (t *openFiles) recycle(r *blockRange) { t.spare = r }

// get returns a file's entry, which it adds if need be.
func (t *openFiles) get(ino uint32) *openFile {
	f := t.files[ino]
	if f == nil {
		f = &openFile{}
		f.released.L = t.mu
		t.files[ino] = f
	}
	return f
}

// blocked reports that a range conflicts with one that came before it.
func (f *openFile) blocked(s *blockRange) bool {
	for _, other := range f.ranges {
		if other == s {
			break
		}
		if (s.exclusive || other.exclusive) && s.from < other.to && other.from < s.to {
			return true
		}
	}
	return false
}

// changing reports that a call has or wants an exclusive range among some of a file's blocks.
func (t *openFiles) changing(ino uint32, from, to uint64) bool {
	f := t.files[ino]
	return f != nil && f.blocked(&blockRange{from: from, to: to})
}

// lockRangeUnlocking widens r to whole pages of the read cache, and waits for the earlier calls whose ranges conflict with it.
func (v *Volume) lockRangeUnlocking(ino uint32, r *blockRange) {
	perPage := v.geo.BlockOf(pageSize)
	from, to := r.from/perPage, (min(r.to, math.MaxInt64)+perPage-1)/perPage
	r.from, r.to = from*perPage, to*perPage
	f := v.open.get(ino)
	f.ranges = append(f.ranges, r)
	for f.blocked(r) {
		f.released.Wait()
	}
	if !r.exclusive {
		return
	}
	v.ahead.cancel(ino, from, to)
	// Looking for a few pages that cannot be there costs less than loading the inode.
	const few = 8
	if to-from > few {
		if in, err := v.inodes.LoadIfAllocated(ino); err == nil {
			to = min(to, readcache.PagesFor(in.Size()))
		}
	}
	r.update = v.warm.BeginUpdate(ino, max(from, readcache.PageOf(r.keepsBefore)), to)
}

// cacheWriteUnlocking gives the read cache the bytes of a write, which were all that changed in an
// exclusive range. A large write only updates pages that were cached, so that a stream of them is not copied again.
func (v *Volume) cacheWriteUnlocking(r *blockRange, p []byte, off int64) {
	switch {
	case len(p) < datacache.Large:
		r.update.Wrote(p, off, true)
	case r.update.Cached():
		_ = v.runUnlocking(func() error {
			r.update.Wrote(p, off, false)
			return nil
		})
	}
}

// forgetContents must come before an inode is freed.
func (v *Volume) forgetContents(ino uint32, size int64) {
	v.ahead.cancel(ino, 0, math.MaxUint64)
	v.warm.ForgetContents(ino, size)
}

// releaseRangeUnlocking undoes lockRangeUnlocking, and deletes the file if nothing else keeps
// it. A failure to delete is not the error of the call; it stays in the disk's Fault.
func (v *Volume) releaseRangeUnlocking(ino uint32, s *blockRange) {
	if s.exclusive {
		s.update.End()
	}
	f := v.open.files[ino]
	f.ranges = slices.DeleteFunc(f.ranges, func(other *blockRange) bool { return other == s })
	f.released.Broadcast()
	_ = v.closeIfIdleUnlocking(ino)
}

// closeIfIdleUnlocking removes an unused entry from the table, and deletes its file if that has no names.
func (v *Volume) closeIfIdleUnlocking(ino uint32) error {
	f := v.open.files[ino]
	if f.holds > 0 || len(f.ranges) > 0 {
		return nil
	}
	delete(v.open.files, ino)
	if !f.unlinked {
		return nil
	}
	return v.freeExcessUnlocking(ino)
}
