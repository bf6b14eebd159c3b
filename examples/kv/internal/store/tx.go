package store

import (
	"bytes"
	"math"
	"math/bits"
)

// A Tx runs one command after another. A command is atomic, in memory and in
// the journal, from its first lock until Done.
type Tx struct {
	store      *Store
	held       uint32 // a bit per shard
	db         Database
	now        int64
	entry      Entry
	grew       bool
	work       int    // since StartBatch
	prefetched uint64 // keeps the loads of Prefetch from being optimised away

	replaying bool // time stands still and nothing is evicted
	approved  bool // the current write has been checked as a whole, so Fits passes each of its steps
	records   []byte
	changed   []*Position
	depends   Position
	wrote     bool
}

// NewTx returns a Tx for one goroutine to keep.
func (s *Store) NewTx() *Tx {
	tx := &Tx{store: s}
	tx.entry.tx = tx
	return tx
}

// Now returns Unix milliseconds. It reads the clock at most once per batch.
func (tx *Tx) Now() int64 {
	if tx.now == 0 {
		tx.now = tx.store.clock()
	}
	return tx.now
}

// StartBatch forgets the time and the work done.
func (tx *Tx) StartBatch() { tx.now, tx.work = 0, 0 }

// Work estimates what the batch has cost, in bytes copied. A short request can cost much.
func (tx *Tx) Work() int { return tx.work }

// AddWork counts what a command has done outside the store.
func (tx *Tx) AddWork(bytes int) { tx.work += bytes }

// Lock starts a command on every step-th of keys. After LockAll it does nothing.
func (tx *Tx) Lock(keys [][]byte, step int) {
	var shards uint32
	for i := 0; i < len(keys) && shards != math.MaxUint32; i += step {
		shard, _ := tx.store.locate(keys[i])
		shards |= 1 << shard
	}
	tx.lock(shards)
}

// LockAll starts a command that may touch any key.
func (tx *Tx) LockAll() { tx.lock(math.MaxUint32) }

func (tx *Tx) lock(shards uint32) {
	if shards&^tx.held == 0 {
		return
	}
	if tx.held != 0 {
		panic("store: a command must take all its locks at once")
	}
	for tx.held = shards; shards != 0; shards &= shards - 1 {
		tx.store.shards[bits.TrailingZeros32(shards)].mu.Lock()
	}
}

// Done ends the command, and evicts to make up for what it added.
func (tx *Tx) Done() {
	tx.unlock()
	if s := tx.store; tx.grew {
		tx.grew = false
		if s.limit > 0 && s.used.Load() > s.limit && !tx.replaying {
			tx.evict(tx.entry.location())
		}
	}
}

func (tx *Tx) unlock() {
	if len(tx.records) > 0 {
		tx.publish()
	}
	shards := &tx.store.shards
	for held := tx.held; held != 0; held &= held - 1 {
		shards[bits.TrailingZeros32(held)%shardCount].mu.Unlock() // the remainder saves a bounds check
	}
	tx.held = 0
}

func (tx *Tx) expired(it item) bool {
	expires := it.header().expires
	return expires != 0 && !tx.replaying && expires < tx.Now()
}

// Find looks a key up in the selected database. A command on one key needs no Lock first. The
// entry, and any value that it returned, is valid until the next call of the Tx.
func (tx *Tx) Find(key []byte) *Entry {
	number, h := tx.store.locate(key)
	sh := &tx.store.shards[number]
	if tx.held == 0 {
		sh.mu.Lock()
		tx.held = 1 << number
	} else {
		tx.lock(1 << number)
	}
	if sh.changes != nil {
		tx.depends = max(tx.depends, sh.changes.flush, *sh.changes.of(h))
	}
	p := sh.partition(tx.keyspace())
	e, t := &tx.entry, p.table(h)
	e.key, e.number, e.hash, e.shard, e.partition, e.item = key, number, h, sh, p, nil
	for at := t.home(h); t.slots[at] != 0; at = following(at) {
		if t.slots[at].hash() != h {
			continue
		}
		if it := p.arena.item(t.slots[at].ref()); bytes.Equal(it.key(), key) {
			e.table, e.at, e.item = t, at, it
			if tx.expired(it) {
				e.drop()
				sh.counters[Expired]++
			}
			break
		}
	}
	return e
}

// Read is Find for a command that returns the value: it counts as a use, and as a hit or a miss.
func (tx *Tx) Read(key []byte) *Entry {
	e := tx.Find(key)
	if e.Tally(GetHits); e.Exists() {
		e.Use()
	}
	return e
}

// Fits tells whether an item of this size can be stored.
func (tx *Tx) Fits(keyLen, valueLen int) error {
	switch limit := tx.store.limit; {
	case keyLen > MaxKey:
		return ErrKeyTooLong
	case valueLen > MaxValue:
		return ErrValueTooLarge
	case tx.approved || tx.replaying:
	case limit > 0 && int64(keyLen+valueLen) > limit/2, len(tx.records) > maxCommandRecords:
		return ErrNoMemory
	case limit > 0 && tx.grew && tx.store.used.Load()/2 > limit: // nothing is evicted until Done
		return ErrNoMemory
	default:
		return tx.fitsJournal(keyLen + valueLen)
	}
	return nil
}

// fitsJournal tells whether the disk has room for the command's records and size bytes more.
func (tx *Tx) fitsJournal(size int) error {
	if tx.store.journal == nil {
		return nil
	}
	return tx.store.journal.CheckRoom(len(tx.records) + size)
}

// SetPairs stores alternating keys and values: all, or none if they do not fit. The caller has locked the keys.
func (tx *Tx) SetPairs(pairs [][]byte) error {
	total := 0
	for i := 0; i < len(pairs); i += 2 {
		if err := tx.Fits(len(pairs[i]), len(pairs[i+1])); err != nil {
			return err
		}
		total += recordHeader + len(pairs[i]) + len(pairs[i+1])
	}
	if err := tx.fitsJournal(total); err != nil {
		return err
	}
	tx.approved = true
	defer tx.endApproval()
	for i := 0; i < len(pairs); i += 2 {
		if err := tx.Find(pairs[i]).Set(pairs[i+1], Attributes{}); err != nil {
			return err
		}
	}
	return nil
}

func (tx *Tx) endApproval() { tx.approved = false }
