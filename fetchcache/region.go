package fetchcache

import (
	"math/bits"
	"sync"
)

// A region hands out items that all die together, by bumping an offset (§7.1).
// It makes its first buffer on first use and keeps it; the others go back to a
// pool when the call ends, so one large call costs no lasting memory (§7.3).
type region[T byte | node] struct {
	current []T
	offset  int // of the first free item in current
	used    int // items handed out in this call

	first     []T
	firstSize int
	extra     *buffer[T]
	pool      *bufferPool[T]
}

type buffer[T byte | node] struct {
	items []T
	next  *buffer[T]
}

// A bufferPool holds buffers of 1<<i items at index i.
type bufferPool[T byte | node] [bits.UintSize]sync.Pool

// Data and metadata have separate pools (§7.2).
var (
	dataPool bufferPool[byte]
	nodePool bufferPool[node]
)

// alloc returns n items, which the caller must overwrite.
func (r *region[T]) alloc(n int) []T {
	if n > len(r.current)-r.offset {
		r.grow(n)
	}
	r.offset += n
	r.used += n
	return r.current[r.offset-n : r.offset]
}

// grow at least doubles the region. That bounds the space left in old buffers,
// which makes the paper's list of partly used ones (§7.3) needless.
func (r *region[T]) grow(n int) {
	r.offset = 0
	if r.first == nil && n <= r.firstSize {
		r.first = make([]T, r.firstSize)
		r.current = r.first
		return
	}
	class := sizeClass(max(n, r.used, r.firstSize))
	b, ok := r.pool[class].Get().(*buffer[T])
	if !ok {
		b = &buffer[T]{items: make([]T, 1<<class)}
	}
	b.next, r.extra = r.extra, b
	r.current = b.items
}

// scrub zeroes the buffers, so that the pointers in them keep nothing alive.
func (r *region[T]) scrub() {
	clear(r.first)
	for b := r.extra; b != nil; b = b.next {
		clear(b.items)
	}
}

func (r *region[T]) reset() {
	r.offset, r.used = 0, 0
	if r.extra != nil {
		r.releaseExtra()
	}
}

func (r *region[T]) releaseExtra() {
	for r.extra != nil {
		b := r.extra
		r.extra, b.next = b.next, nil
		r.pool[sizeClass(len(b.items))].Put(b)
	}
	r.current = r.first
}

// sizeClass returns the least i for which 1<<i is at least n.
func sizeClass(n int) int { return bits.Len(uint(n - 1)) }
