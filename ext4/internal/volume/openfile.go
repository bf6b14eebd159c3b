package volume

import (
	"math"
	"slices"
	"sync"
	"syscall"
)

// openFiles is the table of the files that are held, or whose contents a call is using.
type openFiles struct {
	mu    *sync.Mutex // the volume's lock
	files map[uint32]*openFile
}

// An openFile keeps an inode from being deleted.
type openFile struct {
	holds int
	// ranges are in the order of their arrival, one for each call in progress.
	ranges   []*blockRange
	released sync.Cond
	unlinked bool
}

// A blockRange is a lock on some of a file's blocks.
type blockRange struct {
	from, to  uint64
	exclusive bool
}

var wholeFile = blockRange{0, math.MaxUint64, true}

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

// lockRangeUnlocking waits for the earlier calls whose ranges conflict with r.
func (t *openFiles) lockRangeUnlocking(ino uint32, r *blockRange) {
	f := t.get(ino)
	f.ranges = append(f.ranges, r)
	for f.blocked(r) {
		f.released.Wait()
	}
}

// releaseRangeUnlocking undoes lockRangeUnlocking, and deletes the file if nothing else keeps
// it. A failure to delete is not the error of the call; it stays in the disk's Fault.
func (v *Volume) releaseRangeUnlocking(ino uint32, s *blockRange) {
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

// Hold keeps a file from being deleted with its last name, until as many calls of Release.
func (v *Volume) Hold(n Node) error {
	if err := v.lockForCall(); err != nil {
		return err
	}
	defer v.unlockAfterCall()
	_, err := v.load(n)
	if err == nil {
		v.open.get(n.Ino).holds++
	}
	return err
}

// Release undoes a Hold, or gives EINVAL.
func (v *Volume) Release(n Node) error {
	if err := v.lockForCall(); err != nil {
		return err
	}
	defer v.unlockAfterCall()
	if _, err := v.load(n); err != nil {
		return err
	}
	f := v.open.files[n.Ino]
	if f == nil || f.holds == 0 {
		return syscall.EINVAL
	}
	f.holds--
	return v.closeIfIdleUnlocking(n.Ino)
}
