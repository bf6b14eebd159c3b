//go:build linux && (amd64 || arm64)

package hooked

import (
	"sync"
	"unsafe"
)

// PointsToStack reports whether p points into the calling goroutine's stack. Package preload replaces it by one that asks the runtime.
var PointsToStack = func(unsafe.Pointer) bool { return true }

// OnStack reports whether p lies on the calling goroutine's stack.
func OnStack(p []byte) bool { return PointsToStack(unsafe.Pointer(unsafe.SliceData(p))) }

// A Scratch buffer takes the place of a buffer on a goroutine's stack. It holds any datagram.
type Scratch [64 << 10]byte

var scratchPool = sync.Pool{New: func() any { return new(Scratch) }}

// GetScratch returns a buffer with any contents.
func GetScratch() *Scratch { return scratchPool.Get().(*Scratch) }

// Release gives the buffer back.
func (b *Scratch) Release() { scratchPool.Put(b) }
