//go:build linux && (amd64 || arm64)

package sockets

import (
	"sync"
	"sync/atomic"
	"syscall"
)

const (
	// firstDescriptor is also known to the hooks in the standard library.
	firstDescriptor = 1 << 30
	// maxDescriptors bounds the open sockets. Past it, a new one fails with EMFILE.
	maxDescriptors = 1 << 24
	pageLen        = 1 << 12
)

// A table maps descriptors to sockets. A lookup takes no lock.
type table struct {
	pages [maxDescriptors / pageLen]atomic.Pointer[[pageLen]atomic.Pointer[socket]]

	mu   sync.Mutex
	free []int32
	next int32 // no index from here on has been used
}

var descriptors table

func (t *table) add(s *socket) (fd int, _ syscall.Errno) {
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
			t.pages[index/pageLen].Store(new([pageLen]atomic.Pointer[socket]))
		}
	}
	t.pages[index/pageLen].Load()[index%pageLen].Store(s)
	return firstDescriptor + int(index), 0
}

func (t *table) slot(fd int) *atomic.Pointer[socket] {
	index := uint(fd - firstDescriptor)
	if index >= maxDescriptors {
		return nil
	}
	if page := t.pages[index/pageLen].Load(); page != nil {
		return &page[index%pageLen]
	}
	return nil
}

// get returns nil if fd is not open.
func (t *table) get(fd int) *socket {
	if slot := t.slot(fd); slot != nil {
		return slot.Load()
	}
	return nil
}

// remove frees fd if it is still s's.
func (t *table) remove(fd int, s *socket) {
	if t.slot(fd).CompareAndSwap(s, nil) {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.free = append(t.free, int32(fd-firstDescriptor))
	}
}
