// Package datacache stands between files' contents and the disk. It keeps what
// small reads bring, gathers small writes, and lets large transfers pass uncopied.
//
// Any goroutine may call a Cache, and no lock is held while the disk works. The
// caller sees to it that nobody else reads or writes a block that it is writing.
package datacache

import (
	"sync"

	"github.com/duet/duet/ext4/internal/disk"
	"github.com/duet/duet/ext4/internal/lru"
)

const (
	// Large is the size from which a transfer gains nothing from the cache.
	Large = 64 << 10
	// ReadAhead is the most bytes that a read brings beyond those asked for.
	ReadAhead = 256 << 10

	maxDirtyBytes = 4 << 20
	// maxFill is the most bytes that are read into the cache in one call.
	maxFill = 1 << 20
)

// A page is in exactly one of the cache's three sets.
type page struct{ data []byte }

// A Cache holds blocks by their place on the disk.
type Cache struct {
	disk               *disk.Disk
	blockSize          int
	maxPages, maxDirty int

	// writebackMu keeps two versions of a block from racing to the disk.
	writebackMu sync.Mutex

	mu    sync.Mutex
	clean lru.Map[page]
	dirty map[uint64]*page
	// writing pages do not change; a newer version of one is in dirty.
	writing map[uint64]*page
	// changed lists the dirty pages that have been written to since the last Snapshot.
	changed map[uint64]*page
	// snapshotInvalid says that, since the last WritebackForCommit, something was written that Snapshot does not know.
	snapshotInvalid bool
}

// New makes a cache of about size bytes.
func New(d *disk.Disk, size int64) *Cache {
	return &Cache{
		disk: d, blockSize: d.BlockSize(), dirty: map[uint64]*page{}, changed: map[uint64]*page{},
		maxPages: int(size / int64(d.BlockSize())),
		maxDirty: int(min(size/4, maxDirtyBytes)) / d.BlockSize(),
	}
}

func (c *Cache) unwritten(block uint64) *page {
	if p := c.dirty[block]; p != nil {
		return p
	}
	return c.writing[block]
}

func (c *Cache) find(block uint64) *page {
	if p := c.clean.Get(block); p != nil {
		return p
	}
	return c.unwritten(block)
}

// newPage has arbitrary contents.
func (c *Cache) newPage() *page {
	var p *page
	for c.clean.Len() > 0 && c.clean.Len()+len(c.dirty)+len(c.writing) >= c.maxPages {
		p = c.clean.Evict()
	}
	if p == nil {
		p = &page{make([]byte, c.blockSize)}
	}
	return p
}

func (c *Cache) split(off int64) (block uint64, skip int) {
	return uint64(off / int64(c.blockSize)), int(off % int64(c.blockSize))
}
