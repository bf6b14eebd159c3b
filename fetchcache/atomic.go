package fetchcache

import (
	"encoding/binary"
	"sync/atomic"
)

const wordSize = 4

// LoadUint32 fetches the word at off atomically, in the machine's byte order,
// with at least acquire ordering: what the other side wrote before it stored
// the word is visible to later fetches. So load a ring's index before its
// entries. The word is replayed like any other bytes; to poll it, End the call.
//
// The error is ErrOutOfRange or ErrUnaligned, or wraps ErrLimit.
func (c *Cache) LoadUint32(m Memory, off int) (uint32, error) {
	word, err := m.word(off)
	if err != nil {
		return 0, err
	}
	// Load even on a hit: a plain Fetch of the word will have ordered nothing.
	loaded := atomic.LoadUint32((*uint32)(word.base))
	if !Enabled {
		return loaded, nil
	}
	var live, fetched [wordSize]byte
	binary.NativeEndian.PutUint32(live[:], loaded)
	c.useIndex()
	if c.profiler != nil {
		c.profiler.observeBytes(&c.ranges, word, live[:], off)
	}
	err = c.fetch(fetched[:], word, live[:])
	return binary.NativeEndian.Uint32(fetched[:]), err
}

// StoreUint32 writes the word at off atomically, in the machine's byte order,
// with at least release ordering: whoever loads v also sees the earlier writes.
// Like all of Go's atomics, it and LoadUint32 are sequentially consistent.
//
// It keeps the cache coherent and fails as Write does, or with ErrUnaligned.
func (c *Cache) StoreUint32(m Memory, off int, v uint32) error {
	word, err := m.word(off)
	if err != nil {
		return err
	}
	var written [wordSize]byte
	binary.NativeEndian.PutUint32(written[:], v)
	if err := c.keepCoherent(word, written[:]); err != nil {
		return err
	}
	atomic.StoreUint32((*uint32)(word.base), v)
	return nil
}

// CompareAndSwapUint32 is StoreUint32 if the word in memory is old, as one atomic
// step, and reports whether it was. A swap that fails fetches and changes nothing.
//
// It fails as StoreUint32 does, but after an error that wraps ErrLimit the swap has been made.
func (c *Cache) CompareAndSwapUint32(m Memory, off int, old, v uint32) (swapped bool, err error) {
	word, err := m.word(off)
	if err != nil || !atomic.CompareAndSwapUint32((*uint32)(word.base), old, v) {
		return false, err
	}
	var written [wordSize]byte
	binary.NativeEndian.PutUint32(written[:], v)
	return true, c.keepCoherent(word, written[:])
}

// word checks alignment on every machine, since arm64 may fault without it.
func (m Memory) word(off int) (Memory, error) {
	if !m.holds(off, wordSize) {
		return Memory{}, ErrOutOfRange
	}
	word := m.part(off, wordSize)
	if word.start()%wordSize != 0 {
		return Memory{}, ErrUnaligned
	}
	return word, nil
}
