//go:build linux && (amd64 || arm64)

package sockets

import (
	"sync"
	"syscall"
	"unsafe"

	"github.com/duet/duet/libos/internal/engine"
)

// OnStack reports whether p points into the calling goroutine's stack. Package preload replaces it by one that asks the runtime.
var OnStack = func(unsafe.Pointer) bool { return true }

func onStack(p []byte) bool { return OnStack(unsafe.Pointer(unsafe.SliceData(p))) }

// A scratch buffer holds any datagram. It takes the place of a buffer on a goroutine's stack, because
// the stack's fetch cache keeps a pointer to what it is reading, and a goroutine's stack may move.
type scratch [64 << 10]byte

var scratchPool = sync.Pool{New: func() any { return new(scratch) }}

func getScratch() *scratch  { return scratchPool.Get().(*scratch) }
func (b *scratch) release() { scratchPool.Put(b) }

func anyOnStack(v engine.Vector) bool {
	for i := range v {
		if onStack(v.At(i)) {
			return true
		}
	}
	return false
}

func iovecOf(p []byte) syscall.Iovec {
	return syscall.Iovec{Base: unsafe.SliceData(p), Len: uint64(len(p))}
}
