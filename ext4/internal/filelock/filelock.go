package filelock

import (
	"math"
	"slices"
	"sync"
	"syscall"
)

// maxLocks bounds the ranges that are locked in one file. Past it, a new one fails with ENOLCK.
const maxLocks = 1 << 16

// A Range is the bytes from First to Last, with both of those.
type Range struct{ First, Last int64 }

// WholeFile covers a file however it grows.
var WholeFile = Range{0, math.MaxInt64}

func (r Range) overlaps(other Range) bool { return r.First <= other.Last && other.First <= r.Last }

// A Lock is shared unless it is exclusive. The locks of one owner never conflict.
type Lock[Owner comparable] struct {
	Range
	Owner     Owner
	Exclusive bool
}

// A Table holds the locks of all files. Its zero value is empty.
type Table[File, Owner comparable] struct {
	mu      sync.Mutex
	locks   map[File][]Lock[Owner]
	changed chan struct{} // nil while nothing waits
}

// Conflict returns a lock that keeps wanted from being set, if there is one.
func (t *Table[File, Owner]) Conflict(file File, wanted Lock[Owner]) (Lock[Owner], bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.conflict(file, wanted)
}

func (t *Table[File, Owner]) conflict(file File, wanted Lock[Owner]) (Lock[Owner], bool) {
	for _, held := range t.locks[file] {
		if held.Owner != wanted.Owner && held.overlaps(wanted.Range) && (held.Exclusive || wanted.Exclusive) {
			return held, true
		}
	}
	return Lock[Owner]{}, false
}

// Set replaces what the owner holds in a range. On a conflict it waits, or else fails with EAGAIN.
func (t *Table[File, Owner]) Set(file File, wanted Lock[Owner], wait bool) syscall.Errno {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, found := t.conflict(file, wanted); found; _, found = t.conflict(file, wanted) {
		if !wait {
			return syscall.EAGAIN
		}
		t.awaitChange()
	}
	if len(t.locks[file]) >= maxLocks {
		return syscall.ENOLCK
	}
	// As in Linux, an owner's locks of one kind become one where they touch.
	for _, held := range t.locks[file] {
		if held.Owner == wanted.Owner && held.Exclusive == wanted.Exclusive && held.First-1 <= wanted.Last && wanted.First-1 <= held.Last {
			wanted.Range = Range{min(held.First, wanted.First), max(held.Last, wanted.Last)}
		}
	}
	t.release(file, wanted.Owner, wanted.Range)
	if t.locks == nil {
		t.locks = map[File][]Lock[Owner]{}
	}
	t.locks[file] = append(t.locks[file], wanted)
	return 0
}

func (t *Table[File, Owner]) awaitChange() {
	if t.changed == nil {
		t.changed = make(chan struct{})
	}
	changed := t.changed
	t.mu.Unlock()
	<-changed
	t.mu.Lock()
}

// Release removes what the owner holds in a range.
func (t *Table[File, Owner]) Release(file File, owner Owner, r Range) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.release(file, owner, r)
}

func (t *Table[File, Owner]) release(file File, owner Owner, r Range) {
	affected := func(held Lock[Owner]) bool { return held.Owner == owner && held.overlaps(r) }
	if !slices.ContainsFunc(t.locks[file], affected) {
		return
	}
	var kept []Lock[Owner]
	for _, held := range t.locks[file] {
		if !affected(held) {
			kept = append(kept, held)
			continue
		}
		if held.First < r.First {
			kept = append(kept, Lock[Owner]{Range{held.First, r.First - 1}, owner, held.Exclusive})
		}
		if held.Last > r.Last {
			kept = append(kept, Lock[Owner]{Range{r.Last + 1, held.Last}, owner, held.Exclusive})
		}
	}
	t.locks[file] = kept
	if kept == nil {
		delete(t.locks, file)
	}
	if t.changed != nil {
		close(t.changed)
		t.changed = nil
	}
}
