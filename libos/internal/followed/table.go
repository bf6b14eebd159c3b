//go:build linux && (amd64 || arm64)

package followed

import (
	"sync/atomic"
	"time"

	"github.com/duet/duet/libos/internal/shm"
)

// MaxDescriptors bounds the descriptors that can be followed. Connections with higher ones stay in the kernel.
const MaxDescriptors = 1 << 20

const pageLen = 1 << 10

// Marks tells the hook in package syscall which descriptors are followed. It is nil in other programs.
var Marks *[MaxDescriptors]uint32

type page = [pageLen]atomic.Pointer[shm.Stream]

var pages [MaxDescriptors / pageLen]atomic.Pointer[page]

// stopped says that new connections stay in the kernel.
var stopped atomic.Bool

// pastHook is added to a descriptor to take a call past the hook. The kernel ignores a descriptor's upper half.
const pastHook = 1 << 32

// Add follows a TCP connection on which nothing has been read or written.
func Add(fd int, group *shm.Group) {
	if uint(fd) >= MaxDescriptors || Marks == nil {
		return
	}
	s := new(shm.Stream)
	s.Init(shm.KernelSocket(fd+pastHook), group)
	if p := &pages[fd/pageLen]; p.Load() == nil {
		p.CompareAndSwap(nil, new(page))
	}
	pages[fd/pageLen].Load()[fd%pageLen].Store(s)
	atomic.StoreUint32(&Marks[fd], 1)
	if stopped.Load() { // only now, since descriptors may have missed the mark
		Release(fd)
	}
}

// descriptors yields those that are followed.
func descriptors(yield func(fd int) bool) {
	for i := range pages {
		for fd := i * pageLen; fd < (i+1)*pageLen && pages[i].Load() != nil; fd++ {
			if atomic.LoadUint32(&Marks[fd]) != 0 && !yield(fd) {
				return
			}
		}
	}
}

// streamOf returns nil unless the descriptor is followed.
func streamOf(fd int) *shm.Stream {
	if s := lastStreamOf(fd); s != nil && atomic.LoadUint32(&Marks[fd]) != 0 {
		return s
	}
	return nil
}

// lastStreamOf also finds a stream that has been released.
func lastStreamOf(fd int) *shm.Stream {
	if uint(fd) >= MaxDescriptors {
		return nil
	}
	if p := pages[fd/pageLen].Load(); p != nil {
		return p[fd%pageLen].Load()
	}
	return nil
}

func forget(fd int) {
	atomic.StoreUint32(&Marks[fd], 0)
	pages[fd/pageLen].Load()[fd%pageLen].Store(nil)
}

// Release leaves a descriptor to the kernel. It reports false if bytes must first be read from shared memory.
func Release(fd int) bool {
	s := streamOf(fd)
	if s == nil {
		return true
	}
	if s.Release() != nil {
		return false
	}
	atomic.StoreUint32(&Marks[fd], 0) // Await still needs the stream
	return true
}

// Await comes before package net waits in the netpoller. If it reports true, the call should be tried again instead.
func Await(fd int, writing bool) bool {
	switch s := lastStreamOf(fd); {
	case s == nil:
		return false
	case writing:
		return s.AwaitWrite()
	default:
		return s.AwaitRead()
	}
}

// DeadlineSet is that of a [shm.Stream].
func DeadlineSet(fd int, t time.Time, reader, writer bool) {
	if s := streamOf(fd); s != nil {
		s.DeadlineSet(t, reader, writer)
	}
}
