package nfs

import "sync"

// nodeLocks keep other calls from coming between a check, a change and the
// attributes after it. They are not held while the drive syncs. Files share them.
type nodeLocks [1024]sync.RWMutex

func (l *nodeLocks) index(f file) uint32 { return f.node.Ino % uint32(len(l)) }

func (l *nodeLocks) of(f file) *sync.RWMutex { return &l[l.index(f)] }

// lock takes the locks of two files, which may be the same, in a fixed order.
func (l *nodeLocks) lock(a, b file) (unlock func()) {
	first, second := &l[min(l.index(a), l.index(b))], &l[max(l.index(a), l.index(b))]
	first.Lock()
	if first == second {
		return first.Unlock
	}
	second.Lock()
	return func() {
		second.Unlock()
		first.Unlock()
	}
}
