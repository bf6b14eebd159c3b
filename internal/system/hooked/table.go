//go:build linux && (amd64 || arm64)

package hooked

import (
	"sync"
	"sync/atomic"
	"syscall"
)

// The hooks in the standard library know these numbers too.
const (
	// FirstSocket is the lowest descriptor of Duet's.
	FirstSocket = 2 << 29
	// FirstFile is the lowest descriptor of a file on a volume.
	FirstFile = 3 << 29
)

const (
	// maxDescriptors bounds the descriptors of one table. Past it, a new one fails with EMFILE.
	maxDescriptors = 1 << 24
	pageLen        = 1 << 12
)

// IsSocket reports whether fd is in the range of Duet's sockets.
func IsSocket(fd uintptr) bool { return fd>>29 == FirstSocket>>29 }

// IsFile reports whether fd is in the range of the files on volumes.
func IsFile(fd uintptr) bool { return fd>>29 == FirstFile>>29 }

// A Table maps descriptors to what they stand for. A lookup takes no lock.
type Table[T any] struct {
	// First is the lowest descriptor.
	First int
	pages [maxDescriptors / pageLen]atomic.Pointer[[pageLen]atomic.Pointer[T]]

	mu   sync.Mutex
	free []int32
	next int32 // no index from here on has been used
}

// Add gives s a descriptor.
func (t *Table[T]) Add(s *T) (fd int, _ syscall.Errno) {
	t.mu.Lock()
	defer t.mu.Unlock()
	index := t.next
	switch last := len(t.free) - 1; {
	case last >= 0:
		index, t.free = t.free[last], t.free[:last]
	case index == maxDescriptors:
		return -1, syscall.EMFILE
	default:
		t.next++
		if index%pageLen == 0 {
			t.pages[index/pageLen].Store(new([pageLen]atomic.Pointer[T]))
		}
	}
	t.pages[index/pageLen].Load()[index%pageLen].Store(s)
	return t.First + int(index), 0
}

func (t *Table[T]) slot(fd int) *atomic.Pointer[T] {
	index := uint(fd - t.First)
	if index >= maxDescriptors {
		return nil
	}
	if page := t.pages[index/pageLen].Load(); page != nil {
		return &page[index%pageLen]
	}
	return nil
}

// Get returns nil if fd is not open.
func (t *Table[T]) Get(fd int) *T {
	if slot := t.slot(fd); slot != nil {
		return slot.Load()
	}
	return nil
}

// Remove frees fd if it is still s's, and reports whether it was.
func (t *Table[T]) Remove(fd int, s *T) bool {
	if !t.slot(fd).CompareAndSwap(s, nil) {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.free = append(t.free, int32(fd-t.First))
	return true
}
