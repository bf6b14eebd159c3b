package readcache

import (
	"cmp"
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/duet/duet/ext4/internal/slab"
	"github.com/duet/duet/internal/system/freemem"
)

const (
	// The shared pool takes up to one part in sharedDivisor of the memory that the process may have.
	sharedDivisor = 4
	// A pool shrinks so as to leave one part in reserveDivisor of that memory available.
	reserveDivisor = 8
	// Records get one part in recordDivisor of a pool, and pages the rest.
	recordDivisor = 8

	// floor is the size to which a pool shrinks at most. One under half of that is not watched.
	floor = 8 << 20
	// The pool looks at the free memory often enough to notice another user who takes it at fastestGrowth bytes a second.
	fastestGrowth            = 2 << 30
	minInterval, maxInterval = 50 * time.Millisecond, 5 * time.Second
)

// A Pool is the memory of one or more caches.
type Pool struct {
	pages, records *slab.Table
	capacity       int64
	status         func() freemem.Status

	// limit is the capacity, or less while memory is short.
	limit   atomic.Int64
	watched atomic.Bool
	volumes atomic.Uint32
}

// SharedBytes is the capacity of the shared pool.
var SharedBytes = sync.OnceValue(func() int64 {
	limit := uint64(min(freemem.Read().Limit, math.MaxInt))
	// These limits count the addresses that a pool reserves, even while it is empty.
	for _, resource := range []int{syscall.RLIMIT_AS, syscall.RLIMIT_DATA} {
		var r syscall.Rlimit
		if syscall.Getrlimit(resource, &r) == nil {
			limit = min(limit, r.Cur)
		}
	}
	return int64(limit / sharedDivisor)
})

// Shared returns the pool of all volumes that have none of their own.
var Shared = sync.OnceValues(func() (*Pool, error) { return NewPool(SharedBytes()) })

// NewPool returns a pool of up to size bytes. It is smaller if the process may not reserve so many addresses.
func NewPool(size int64) (*Pool, error) {
	for size = min(size, math.MaxInt/2); ; size /= 2 {
		pages, pagesErr := slab.New(size-size/recordDivisor, PageSize, runtime.GOMAXPROCS(0)/2)
		records, err := slab.New(size/recordDivisor, recordSize, 1) // they are stored under a volume's lock
		if err = cmp.Or(pagesErr, err); err == nil {
			p := &Pool{pages: pages, records: records, capacity: size, status: freemem.Read}
			p.limit.Store(size)
			return p, nil
		}
		if size <= floor {
			return nil, err
		}
	}
}

// Bytes is about how much memory the pool has taken.
func (p *Pool) Bytes() int64 { return p.pages.Bytes() + p.records.Bytes() }

// grew follows each addition to the pool.
func (p *Pool) grew() {
	if !p.watched.Load() && p.Bytes() >= floor/2 && p.watched.CompareAndSwap(false, true) {
		go p.watch()
	}
}

// watch runs for as long as the pool is large enough to matter.
func (p *Pool) watch() {
	for p.Bytes() >= floor/2 {
		time.Sleep(p.adjust())
	}
	p.setLimit(p.capacity)
	p.watched.Store(false)
}

// adjust fits the limit to the memory that is free, and returns when to do so again.
func (p *Pool) adjust() time.Duration {
	s := p.status()
	spare := s.Available - s.Limit/reserveDivisor
	p.setLimit(min(max(p.Bytes()+spare, floor), p.capacity))
	return min(max(time.Duration(spare/(fastestGrowth/1000))*time.Millisecond, minInterval), maxInterval)
}

func (p *Pool) setLimit(size int64) {
	p.limit.Store(size)
	p.pages.SetLimit(size - size/recordDivisor)
	p.records.SetLimit(size / recordDivisor)
}

// forget deletes all that one volume has stored.
func (p *Pool) forget(volume uint32) {
	ofVolume := func(k slab.Key) bool { return uint32(k.Owner>>32) == volume }
	p.pages.DeleteFunc(ofVolume)
	p.records.DeleteFunc(ofVolume)
	p.setLimit(p.limit.Load())
}
