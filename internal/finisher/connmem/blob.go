package connmem

import (
	"runtime"
	"sync"
)

const (
	// Blobs up to maxSlotted bytes lie side by side, in multiples of blobUnit. Larger ones have pages of their own.
	maxSlotted = 32 << 10
	blobUnit   = 256
	// minSlots is the fewest blobs in a slab.
	minSlots = 4
)

// A Blob is bytes that are written once. Those of a shared one are outside the Go
// heap, so their user must keep Hold reachable for as long as it uses them.
type Blob struct {
	Bytes []byte
	// Hold is nil unless the bytes are shared.
	Hold *Hold
}

// A Hold keeps the bytes of a shared blob from being freed.
type Hold struct {
	file []byte
}

// A blobStore is the shared memory of all the process's blobs.
type blobStore struct {
	file  *file
	space *space
	pacer collectionPacer

	mu    sync.Mutex
	small [maxSlotted / blobUnit]*slabs
}

// sharedBlobs returns nil where there can be none.
var sharedBlobs = sync.OnceValue(func() *blobStore { return newBlobStore(defaultFileSize()) })

func newBlobStore(size int) *blobStore {
	f, err := newFile("duet-blobs", size)
	if err != nil {
		return nil
	}
	return &blobStore{file: f, space: newSpace(f, 0, len(f.bytes))}
}

// NewBlob returns size bytes for the caller to fill, size > 0. They are shared if there is room, and else on the heap.
func NewBlob(size int) Blob { return sharedBlobs().newBlob(size) }

// An allocation is what a blob's cleanup frees.
type allocation struct {
	offset, size int
	cycle        uint64
}

func (s *blobStore) newBlob(size int) Blob {
	if s == nil {
		return Blob{Bytes: make([]byte, size)}
	}
	cycle := s.pacer.add(size)
	offset, ok := s.get(size)
	if !ok {
		s.pacer.remove(size, cycle)
		return Blob{Bytes: make([]byte, size)}
	}
	hold := &Hold{file: s.file.bytes}
	runtime.AddCleanup(hold, s.free, allocation{offset, size, cycle})
	return Blob{s.file.bytes[offset : offset+size : offset+size], hold}
}

func (s *blobStore) get(size int) (offset int, ok bool) {
	if size > maxSlotted {
		return s.space.get(size)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	class := (size - 1) / blobUnit
	if s.small[class] == nil {
		slot := (class + 1) * blobUnit
		s.small[class] = new(newSlabs(s.space, slot, max(1<<ceilShift(minSlots*slot), 4*pageSize), 0))
	}
	return s.small[class].get()
}

func (s *blobStore) free(a allocation) {
	if a.size > maxSlotted {
		s.space.put(a.offset, a.size)
	} else {
		s.mu.Lock()
		s.small[(a.size-1)/blobUnit].put(a.offset)
		s.mu.Unlock()
	}
	s.pacer.remove(a.size, a.cycle)
}

// ResidentBlobs returns the bytes of memory that the process's shared blobs hold.
func ResidentBlobs() int {
	if s := sharedBlobs(); s != nil {
		return s.file.resident()
	}
	return 0
}
