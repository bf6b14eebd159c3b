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

// A Store maps keys to values, in each of its databases.
type Store struct {
	seed    maphash.Seed
	limit   int64
	journal Journal
	clock   func() int64  // Unix milliseconds
	seconds atomic.Uint32 // the clock at the last Maintain
	flushAt atomic.Int64
	// keyspaces says where each database's keys are. Reading it takes any shard's lock, and changing it takes all.
	keyspaces [Databases]keyspace
	shards    [shardCount]shard

	// loggedLimit is the limit that the journal last recorded, or unknownLimit.
	loggedLimit atomic.Int64

	used   atomic.Int64
	handMu sync.Mutex // taken before any shard's lock
	hand   location
}

// A shard is a lock and the keys that hash to it, in all keyspaces.
type shard struct {
	mu         sync.Mutex
	version    uint64
	changes    *changes              // nil without a journal
	partitions [Databases]*partition // by keyspace; nil until it is used
	counters   [counterCount]uint64
}

// A partition holds the items of one keyspace within one shard.
type partition struct {
	index
	keyspace keyspace
	bytes    int64
	items    int
	expiring int
	arena    arena
}

func (sh *shard) partition(k keyspace) *partition {
	if p := sh.partitions[k%Databases]; p != nil { // the remainder saves a bounds check
		return p
	}
	return sh.addPartition(k)
}

// addPartition is kept out of line, so that partition is small enough to be inlined.
//
//go:noinline
func (sh *shard) addPartition(k keyspace) *partition {
	sh.partitions[k] = &partition{index: newIndex(), keyspace: k}
	return sh.partitions[k]
}

// New returns a store that evicts above limit bytes, or never if that is 0.
func New(limit int64) *Store {
	s := &Store{seed: maphash.MakeSeed(), limit: limit, clock: func() int64 { return time.Now().UnixMilli() }}
	now := time.Now()
	s.seconds.Store(uint32(now.Unix()))
	for i := range s.shards {
		// Versions start at the time in nanoseconds and rise more slowly than it, so none is repeated after a restart.
		s.shards[i].version = uint64(now.UnixNano())&^(shardCount-1) + uint64(i)
	}
	for db := range s.keyspaces {
		s.keyspaces[db] = keyspace(db)
	}
	s.loggedLimit.Store(unknownLimit)
	return s
}

// Close frees the memory. No Tx may be in use.
func (s *Store) Close() {
	for k := range keyspace(Databases) {
		unmap(s.empty(k))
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

func (s *Store) charge(p *partition, bytes int) {
	p.bytes += int64(bytes)
	s.used.Add(int64(bytes))
}

// empty drops every item of a keyspace, and leaves it to the caller to unmap the segments.
func (s *Store) empty(k keyspace) (segments [][]byte) {
	for i := range s.shards {
		if p := s.shards[i].partitions[k]; p != nil {
			s.charge(p, -int(p.bytes))
			segments = append(segments, p.arena.empty()...)
			s.shards[i].partitions[k] = nil
		}
	}
	return segments
}

// release frees a cell that no slot names any more.
func (s *Store) release(p *partition, r ref) {
	s.charge(p, -cellSize(r.class()))
	if moved := p.arena.free(r); moved != r {
		_, h := s.locate(p.arena.item(r).key())
		p.repoint(h, moved, r)
	}
}

// remove drops an item. It merges no tables, because its callers may be walking them.
func (s *Store) remove(p *partition, t *table, at uint) {
	gone := t.slots[at]
	t.remove(at)
	p.items--
	if gone&expiring != 0 {
		p.expiring--
	}
	s.release(p, gone.ref())
}

func (s *Store) shrinkIndex(p *partition, h hash) {
	for p.merge(h) {
		s.charge(p, -tableBytes)
	}
}

// Seconds returns the Unix time as of the last round of Maintain, which costs no reading of the clock.
func (s *Store) Seconds() int64 { return int64(s.seconds.Load()) }
