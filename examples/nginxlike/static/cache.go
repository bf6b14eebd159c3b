package static

import (
	"container/list"
	"sync"
	"sync/atomic"
	"time"
)

// Limits bounds a [Site]'s cache.
type Limits struct {
	// FileBytes is the size of the largest file that is kept.
	FileBytes int64
	// TotalBytes bounds the files' contents, paths and bookkeeping together.
	TotalBytes int64
	// Recheck is how long a kept file is served without a look at the original.
	Recheck time.Duration
}

// entryOverhead is roughly what an entry takes besides its path and content.
const entryOverhead = 1 << 10

// An entry is a file in memory.
type entry struct {
	version
	path    string
	content []byte
	// settled is false if the file was read so soon after a write that another
	// might have left its modification time the same.
	settled bool

	freshUntil atomic.Int64 // on the site's clock
	used       atomic.Bool
	place      *list.Element
}

func (e *entry) respond(r Request) Response {
	return e.version.respond(r, e.content, int64(len(e.content)))
}

func (e *entry) cost() int64 { return int64(len(e.path)+cap(e.content)) + entryOverhead }

// A cache evicts by second chance, so that a hit needs only the read lock.
type cache struct {
	capacity int64

	mu      sync.RWMutex
	entries map[string]*entry
	queue   list.List // of *entry, the next candidate for eviction first
	size    int64
}

func (c *cache) get(path []byte) *entry {
	c.mu.RLock()
	e := c.entries[string(path)]
	c.mu.RUnlock()
	if e != nil && !e.used.Load() {
		e.used.Store(true)
	}
	return e
}

func (c *cache) put(e *entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if old := c.entries[e.path]; old != nil {
		c.unlink(old)
	}
	if e.cost() > c.capacity {
		return
	}
	// Hits wait for the lock, so each entry is spared about once.
	for c.size+e.cost() > c.capacity {
		if oldest := c.queue.Front().Value.(*entry); oldest.used.Swap(false) {
			c.queue.MoveToBack(oldest.place)
		} else {
			c.unlink(oldest)
		}
	}
	c.entries[e.path], e.place = e, c.queue.PushBack(e)
	c.size += e.cost()
}

// remove drops e, unless another entry has taken its place.
func (c *cache) remove(e *entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries[e.path] == e {
		c.unlink(e)
	}
}

func (c *cache) unlink(e *entry) {
	delete(c.entries, e.path)
	c.queue.Remove(e.place)
	c.size -= e.cost()
}
