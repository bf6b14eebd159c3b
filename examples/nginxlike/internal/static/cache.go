package static

import (
	"container/list"
	"sync"
	"sync/atomic"
	"time"

	"github.com/duet/duet/examples/nginxlike/internal/compress"
	"github.com/duet/duet/libos"
)

// Limits bounds a [Cache].
type Limits struct {
	// FileBytes is the size of the largest file that is kept.
	FileBytes int64
	// TotalBytes bounds the files' contents, paths and bookkeeping together.
	TotalBytes int64
	// Recheck is how long a kept file is served without a look at the original.
	Recheck time.Duration
}

const (
	// entryOverhead is roughly what an entry takes besides its path and content.
	entryOverhead = 1 << 10
	// trackedBytes is the size above which content is counted for as long as anyone holds it.
	trackedBytes = 64 << 10
)

// A key tells apart what clients that accept gzip get from what others do.
type key struct {
	site *Site
	path string
	gzip bool
}

// An entry is a file in memory.
type entry struct {
	version
	key     key
	content libos.Blob
	// plainOnly marks an entry without content, which says that the file has no gzip form.
	plainOnly bool
	// settled is false if the file was read so soon after a write that a second write could have left
	// its modification time unchanged.
	settled bool

	freshUntil atomic.Int64 // on the cache's clock
	used       atomic.Bool
	place      *list.Element
}

func (e *entry) cost() int64 { return int64(len(e.key.path)+e.content.Len()) + entryOverhead }

// A Cache keeps the files of any number of sites. It evicts by second chance,
// so that a hit needs only the read lock.
type Cache struct {
	limits Limits
	epoch  time.Time
	// held counts the bytes of files being read, and of large contents until they are freed. A slow
	// client keeps a content alive after its eviction.
	held        *atomic.Int64
	compressors compress.Slots
	// listings is a semaphore for the large listings that are being sent.
	listings chan struct{}

	mu      sync.RWMutex
	entries map[key]*entry
	queue   list.List // of *entry, the next candidate for eviction first
	size    int64
	retired bool
}

// NewCache returns an empty cache.
func NewCache(limits Limits) *Cache {
	return &Cache{
		limits: limits, epoch: time.Now(), entries: map[key]*entry{},
		held: new(atomic.Int64), compressors: make(compress.Slots, maxCompressors), listings: make(chan struct{}, maxLargeListings),
	}
}

// Retire empties the cache for good, though its sites still serve.
func (c *Cache) Retire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.retired = true
	for _, e := range c.entries {
		c.unlink(e)
	}
}

// clock is monotonic, and fits an atomic.
func (c *Cache) clock(t time.Time) int64 { return int64(t.Sub(c.epoch)) }

// admits reports whether a file of this size should be read into memory.
func (c *Cache) admits(size int64) bool {
	return size <= c.limits.FileBytes && size+entryOverhead <= c.limits.TotalBytes &&
		(size <= trackedBytes || (c.held.Load()+size)/2 <= c.limits.TotalBytes)
}

func (c *Cache) keep(content []byte) libos.Blob {
	blob := libos.NewBlob(content)
	if held, size := c.held, int64(len(content)); size > trackedBytes {
		held.Add(size)
		blob.AfterFree(func() { held.Add(-size) })
	}
	return blob
}

func (c *Cache) get(site *Site, path []byte, gzip bool) *entry {
	c.mu.RLock()
	e := c.entries[key{site, string(path), gzip}]
	c.mu.RUnlock()
	if e != nil && !e.used.Load() {
		e.used.Store(true)
	}
	return e
}

func (c *Cache) renew(e *entry, now time.Time) {
	e.freshUntil.Store(c.clock(now.Add(c.limits.Recheck)))
}

func (c *Cache) put(e *entry, now time.Time) {
	c.renew(e, now)
	c.mu.Lock()
	defer c.mu.Unlock()
	if old := c.entries[e.key]; old != nil {
		c.unlink(old)
	}
	if c.retired || e.cost() > c.limits.TotalBytes {
		return
	}
	// Hits wait for the lock, so each entry is spared about once.
	for c.size+e.cost() > c.limits.TotalBytes {
		if oldest := c.queue.Front().Value.(*entry); oldest.used.Swap(false) {
			c.queue.MoveToBack(oldest.place)
		} else {
			c.unlink(oldest)
		}
	}
	c.entries[e.key], e.place = e, c.queue.PushBack(e)
	c.size += e.cost()
}

// remove drops e, unless another entry has taken its place.
func (c *Cache) remove(e *entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries[e.key] == e {
		c.unlink(e)
	}
}

func (c *Cache) unlink(e *entry) {
	delete(c.entries, e.key)
	c.queue.Remove(e.place)
	c.size -= e.cost()
}
