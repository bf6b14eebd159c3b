package slab

import (
	"math/bits"
	"math/rand/v2"
	"runtime"
)

const (
	maxShards = 8
	// shardBytes is the least size of a shard in a table that has several.
	shardBytes = 16 << 20
	// Keys whose indexes differ only in their last runBits get neighbouring buckets in one
	// shard, so that a reader who goes through them in order meets few cache misses.
	runBits = 7
	// odd spreads the bits of a hash. It is 2^64 over the golden ratio.
	odd = 0x9E3779B97F4A7C15
)

// A Key names a value. Owner is never zero.
type Key struct{ Owner, Index uint64 }

// A Table maps keys to values. It takes memory as it fills, up to its limit.
type Table struct {
	shards []shard
	hash   hasher
	// slotBytes is what one value costs, with its share of the index.
	slotBytes int64
}

// New returns a table of up to size bytes, for values of up to valueSize bytes, which is at most 8 KiB. It only reserves addresses.
// The more writers it is to serve at once, the more shards it has.
func New(size int64, valueSize, writers int) (*Table, error) {
	t := &Table{hash: hasher{rand.Uint64(), rand.Uint64()}, slotBytes: int64(valueSize) + slotOverhead}
	t.shards = make([]shard, 1<<(bits.Len(uint(max(min(size/shardBytes, int64(writers), maxShards), 1)))-1))
	for i := range t.shards {
		s := &t.shards[i]
		memory, err := s.init(t.hash, min(t.slotsIn(size), maxSlots), valueSize)
		if err != nil {
			return nil, err
		}
		// A reader takes no lock, so only the garbage collector can tell when the last has gone.
		runtime.AddCleanup(&t.shards[0], unmap, memory)
	}
	return t, nil
}

// slotsIn is how many slots each shard has in a table of size bytes.
func (t *Table) slotsIn(size int64) int64 { return max(1, size/t.slotBytes/int64(len(t.shards))) }

func fold(a, b uint64) uint64 {
	high, low := bits.Mul64(a, b)
	return high ^ low
}

// A hasher is random, so that nobody can choose keys that collide.
type hasher struct{ owner, index uint64 }

// of has the bucket in its low half. Its high half is the same for a run of keys.
func (seed hasher) of(k Key) uint64 {
	h := fold(fold(k.Owner^seed.owner, k.Index>>runBits^seed.index), odd)
	return h&^(1<<32-1) | uint64(uint32(h)+uint32(k.Index&(1<<runBits-1)))
}

func (t *Table) shardOf(hash uint64) *shard { return &t.shards[int(hash>>56)&(len(t.shards)-1)] }

// lock locks a key's shard, and returns the key's slot in it, or zero.
func (t *Table) lock(k Key) (*shard, slot) {
	hash := t.hash.of(k)
	s := t.shardOf(hash)
	s.mu.Lock()
	return s, s.find(k, hash)
}

// Read copies a value from off on to p, and returns how much that was. It returns
// zero for a value that is missing, hidden or being changed. The first reader of a value gets its mark.
func (t *Table) Read(k Key, p []byte, off int) (n int, mark uint8) {
	hash := t.hash.of(k)
	n, mark = t.shardOf(hash).read(k, hash, p, off)
	runtime.KeepAlive(t)
	return n, mark
}

// Len is the length of a value, or zero if it is missing or hidden.
func (t *Table) Len(k Key) int {
	s, i := t.lock(k)
	defer s.mu.Unlock()
	if i == 0 {
		return 0
	}
	return max(0, int(s.headers[i].length.Load()))
}

// Put stores a value that is not empty. The caller has used its first readTo bytes, which counts as a Read.
func (t *Table) Put(k Key, value []byte, readTo int, mark uint8) {
	s, i := t.lock(k)
	defer s.mu.Unlock()
	if i == 0 {
		s.insert(k, value, newUsage(readTo, mark))
		return
	}
	s.write(i, value, 0, len(value))
}

// Patch overwrites or extends a value at off, and ends its hiding. It leaves out a part that would lie
// beyond a gap. If there is no value, add is set and off is zero, the part becomes the value.
func (t *Table) Patch(k Key, part []byte, off int, add bool) {
	s, i := t.lock(k)
	defer s.mu.Unlock()
	if i == 0 {
		if add && off == 0 {
			s.insert(k, part, 0)
		}
		return
	}
	length := s.headers[i].storedLength()
	if off > length {
		part, off = nil, 0
	}
	s.write(i, part, off, max(length, off+len(part)))
}

// Hide keeps readers from an owner's values with indexes in [from, to), and returns how many it found.
func (t *Table) Hide(owner, from, to uint64) (found int) {
	t.visit(owner, from, to, func(s *shard, i slot) {
		h := &s.headers[i]
		h.length.Store(-int32(h.storedLength()))
		found++
	})
	return found
}

// DeleteHidden deletes those values in a range that are still hidden.
func (t *Table) DeleteHidden(owner, from, to uint64) {
	t.visit(owner, from, to, func(s *shard, i slot) {
		if s.headers[i].length.Load() < 0 {
			s.remove(i)
		}
	})
}

// DeleteRange deletes an owner's values with indexes in [from, to).
func (t *Table) DeleteRange(owner, from, to uint64) { t.visit(owner, from, to, (*shard).remove) }

// Delete deletes one value.
func (t *Table) Delete(k Key) {
	s, i := t.lock(k)
	defer s.mu.Unlock()
	if i != 0 {
		s.remove(i)
	}
}

// DeleteFunc deletes the values whose keys match.
func (t *Table) DeleteFunc(match func(Key) bool) { t.scan(match, (*shard).remove) }

// visit looks the keys up, or goes through all slots if that is less work.
func (t *Table) visit(owner, from, to uint64, do func(*shard, slot)) {
	const cheapRange, scansPerLookup = 64, 4
	if to > from && to-from > cheapRange && to-from > uint64(t.Bytes()/t.slotBytes/scansPerLookup) {
		t.scan(func(k Key) bool { return k.Owner == owner && from <= k.Index && k.Index < to }, do)
		return
	}
	for index := from; index < to; index++ {
		s, i := t.lock(Key{owner, index})
		if i != 0 {
			do(s, i)
		}
		s.mu.Unlock()
	}
}

func (t *Table) scan(match func(Key) bool, do func(*shard, slot)) {
	for n := range t.shards {
		s := &t.shards[n]
		s.mu.Lock()
		for i := range s.touched.Load() {
			if k := s.headers[i+1].key(); k.Owner != 0 && match(k) {
				do(s, i+1)
			}
		}
		s.mu.Unlock()
	}
}

// Bytes is about how much memory the table has taken.
func (t *Table) Bytes() (size int64) {
	for i := range t.shards {
		size += int64(t.shards[i].touched.Load()) * t.slotBytes
	}
	return size
}

// SetLimit bounds the table by size, or by what New was given if that is less. It gives back
// the memory over the limit, and that of deleted values once they are the majority.
func (t *Table) SetLimit(size int64) {
	for i := range t.shards {
		t.shards[i].setLimit(t.slotsIn(size))
	}
}
