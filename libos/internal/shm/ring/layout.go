package ring

import "github.com/duet/duet/fetchcache"

const (
	// Size is the most bytes that a ring holds.
	Size = 512 << 10
	// MemorySize is that of a connection's memory. Only the pages that are used take any room.
	MemorySize = headerSize + 2*Size

	// headerSize is a multiple of every size of page, so that a ring's pages can be freed.
	headerSize = 64 << 10
)

// These are offsets in a ring's control block. Each end writes a pair of cache lines of its own, since processors fetch them in pairs.
const (
	stateAt       = 0   // the writer's cursor, with the flags below
	carrierSentAt = 4   // the bytes given to the carrier before those in the ring
	carrierAllAt  = 8   // all that it has been given
	joinedAt      = 12  // not zero once those two are valid
	headAt        = 128 // the reader's cursor
	carrierReadAt = 132
	controlSize   = 256
)

const (
	flagOpen  = 1 << 31
	flagEnded = 1 << 30 // the writer will never use the ring again, and has not died
)

// A cursor is a position in a ring, which wraps, and a bit that flips when the writer goes back to position zero.
type cursor uint32

const (
	rewindBit    cursor = 1 << 29
	positionMask cursor = rewindBit - 1
	cursorMask          = uint32(rewindBit | positionMask)
)

func (c cursor) offset() int      { return int(c % Size) }
func (c cursor) add(n int) cursor { return c&rewindBit | (c+cursor(n))&positionMask }
func (c cursor) rewound() cursor  { return c&rewindBit ^ rewindBit }

// following returns where a reader at c goes on, given the writer's cursor.
func (c cursor) following(tail cursor) cursor {
	if (c^tail)&rewindBit != 0 {
		return c.rewound()
	}
	return c
}

// since returns the bytes between head and c. More than Size means that one of them is false.
func (c cursor) since(head cursor) int { return int((c - head.following(c)) & positionMask) }

// A Side says which end of a connection a process is. The two ends must choose different ones.
type Side int

// The sides.
const (
	Left Side = iota
	Right
)

// Ends returns one side's ends of the two rings in memory, which must have MemorySize bytes and have started as zeros.
func Ends(memory []byte, side Side) (*Reader, *Writer) {
	w := &Writer{view: newView(memory, side)}
	w.pages = dataOf(memory, side)
	return &Reader{view: newView(memory, 1-side), lines: newCacheLines(memory, side)}, w
}

func controlOf(memory []byte, writer Side) []byte {
	return memory[int(writer)*controlSize:][:controlSize]
}

func dataOf(memory []byte, writer Side) []byte { return memory[headerSize+int(writer)*Size:][:Size] }

// A view reads and writes one ring. Each of its methods is one call of the cache. Their offsets are constant or reduced, so none can fail.
type view struct {
	control, data fetchcache.Memory
	cache         *fetchcache.Cache
}

func newCache() *fetchcache.Cache { return fetchcache.New(fetchcache.Options{BufferSize: 64}) }

func newView(memory []byte, writer Side) view {
	return view{fetchcache.Wrap(controlOf(memory, writer)), fetchcache.Wrap(dataOf(memory, writer)), newCache()}
}

func (v *view) load(at int) uint32 {
	word, _ := v.cache.LoadUint32(v.control, at)
	v.cache.End()
	return word
}

func (v *view) store(at int, word uint32) {
	_ = v.cache.StoreUint32(v.control, at, word)
	v.cache.End()
}

func (v *view) swapState(old, state uint32) bool {
	swapped, _ := v.cache.CompareAndSwapUint32(v.control, stateAt, old, state)
	v.cache.End()
	return swapped
}

// maxSwaps bounds the attempts to seal a ring. An honest peer spoils one only by writing
// just then, and can do that at most once for each byte that the ring has room for.
const maxSwaps = 4096

// seal closes the ring to further writes, and sets flags. It reports false if the peer kept changing the state.
func (v *view) seal(flags uint32) bool {
	for range maxSwaps {
		state := v.load(stateAt)
		if sealed := state&^flagOpen | flags; sealed == state || v.swapState(state, sealed) {
			return true
		}
	}
	return false
}
