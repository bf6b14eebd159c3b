package store

import (
	"errors"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"
)

// Limits of an item.
const (
	MaxKey   = 1<<16 - 1
	MaxValue = 64 << 20
)

// Why an item is refused.
var (
	ErrKeyTooLong    = errors.New("key exceeds maximum allowed size (65535 bytes)")
	ErrValueTooLarge = errors.New("string exceeds maximum allowed size (proto-max-bulk-len)")
	ErrNoMemory      = errors.New("out of memory")
)

const (
	shardBits  = 5
	shardCount = 1 << shardBits
)

// A Store maps keys to values.
type Store struct {
	seed    maphash.Seed
	limit   int64
	journal Journal
	clock   func() int64  // Unix milliseconds
	seconds atomic.Uint32 // the clock at the last Maintain
	flushAt atomic.Int64
	shards  [shardCount]shard

	used   atomic.Int64
	handMu sync.Mutex // before any shard's lock
	hand   Cursor
}

type shard struct {
	mu sync.Mutex
	index
	version  uint64
	bytes    int64
	items    int
	expiring int
	changes  *changes // nil without a journal
	counters [counterCount]uint64
	arena    arena
}

// New returns a store that evicts above limit bytes, or never if that is 0.
func New(limit int64) *Store {
	s := &Store{seed: maphash.MakeSeed(), limit: limit, clock: func() int64 { return time.Now().UnixMilli() }}
	now := time.Now()
	s.seconds.Store(uint32(now.Unix()))
	for i := range s.shards {
		// Versions start at the time and rise more slowly, so none from before a restart comes again.
		s.shards[i].version = uint64(now.UnixNano())&^(shardCount-1) + uint64(i)
		s.shards[i].index = newIndex()
	}
	return s
}

// Close frees the memory. No Tx may be in use.
func (s *Store) Close() {
	for i := range s.shards {
		unmap(s.empty(&s.shards[i]))
	}
}

// Limit returns what New was given.
func (s *Store) Limit() int64 { return s.limit }

// Used returns the bytes of cells and index that count against the limit.
func (s *Store) Used() int64 { return s.used.Load() }

func (s *Store) locate(key []byte) (shard uint, _ hash) {
	sum := maphash.Bytes(s.seed, key)
	return uint(sum % shardCount), hash(sum >> (64 - hashBits))
}

func (s *Store) charge(sh *shard, bytes int) {
	sh.bytes += int64(bytes)
	s.used.Add(int64(bytes))
}

func (s *Store) empty(sh *shard) (segments [][]byte) {
	s.charge(sh, -int(sh.bytes))
	sh.index, sh.items, sh.expiring = newIndex(), 0, 0
	return sh.arena.empty()
}

// release frees a cell that no slot names any more.
func (s *Store) release(sh *shard, r ref) {
	s.charge(sh, -cellSize(r.class()))
	if moved := sh.arena.free(r); moved != r {
		_, h := s.locate(sh.arena.item(r).key())
		sh.repoint(h, moved, r)
	}
}

// remove drops an item. It leaves the tables as they are, for callers that walk them.
func (s *Store) remove(sh *shard, t *table, at uint) {
	gone := t.slots[at]
	t.remove(at)
	sh.items--
	if gone&expiring != 0 {
		sh.expiring--
	}
	s.release(sh, gone.ref())
}

func (s *Store) shrinkIndex(sh *shard, h hash) {
	for sh.merge(h) {
		s.charge(sh, -tableBytes)
	}
}
