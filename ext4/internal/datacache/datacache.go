package datacache

import (
	"sync"

	"github.com/duet/duet/ext4/internal/disk"
	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/ext4/internal/lru"
)

const (
	// Large is the size from which a transfer gains nothing from the cache.
	Large = 64 << 10

	maxDirtyBytes = 4 << 20
	maxBlockSize  = layout.MaxBlockSize
)

// A page is a block's contents. It is in exactly one of the sets clean, dirty and writing.
type page struct {
	data []byte
	// lent says that the caller of Snapshot is reading data, which therefore must not change.
	lent bool
}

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
	// lent lists the pages of the last Snapshot, until Return.
	lent []*page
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

// newPage returns a page with arbitrary contents. It evicts clean pages to make room.
func (c *Cache) newPage() *page {
	var p *page
	for c.clean.Len() > 0 && c.clean.Len()+len(c.dirty)+len(c.writing) >= c.maxPages {
		p = c.clean.Evict()
	}
	if p == nil || p.lent {
		p = &page{data: make([]byte, c.blockSize)}
	}
	return p
}

func (c *Cache) split(off int64) (block uint64, skip int) {
	return uint64(off / int64(c.blockSize)), int(off % int64(c.blockSize))
}
