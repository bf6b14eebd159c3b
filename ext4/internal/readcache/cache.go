package readcache

import (
	"hash/maphash"
	"runtime"
	"sync/atomic"

	"golang.org/x/sys/cpu"
)

// versionCount is how many counters the files of a volume share.
const versionCount = 256

// A Cache is one volume's part of a pool.
type Cache struct {
	pool    *Pool
	volume  uint32
	seed    maphash.Seed
	cleanup runtime.Cleanup

	versions [versionCount]struct {
		_ cpu.CacheLinePad
		atomic.Uint64
	}
}

// New returns an empty cache.
func New(pool *Pool) *Cache {
	c := &Cache{pool: pool, volume: pool.volumes.Add(1), seed: maphash.MakeSeed()}
	c.cleanup = runtime.AddCleanup(c, pool.forget, c.volume)
	return c
}

// Close empties the cache, and gives its memory back. Lookups may go on, and miss.
func (c *Cache) Close() {
	c.cleanup.Stop()
	c.pool.forget(c.volume)
}

// Limit is the most bytes that the cache may hold at present.
func (c *Cache) Limit() int64 { return c.pool.limit.Load() }

func (c *Cache) owner(ino uint32) uint64 { return uint64(c.volume)<<32 | uint64(ino) }
