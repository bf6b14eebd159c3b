package store

import "math"

const (
	hashBits   = 28
	hashSpace  = 1 << hashBits
	tableBits  = 9
	tableSlots = 1 << tableBits
	tableBytes = 8 * tableSlots
	maxDepth   = hashBits - tableBits
	splitAt    = 400 // entries in a table
	mergeBelow = 160 // entries in two
)

// A hash places a key within its shard.
type hash uint32

// A slot is a hash, two flags and a ref. 0 is an empty one.
type slot uint64

const (
	refMask  slot = 1<<refBits - 1
	visited  slot = 1 << refBits // used since the eviction hand last passed
	expiring slot = 2 << refBits
)

func makeSlot(h hash, r ref) slot { return slot(h)<<(64-hashBits) | slot(r) }
func (s slot) hash() hash         { return hash(s >> (64 - hashBits)) }
func (s slot) ref() ref           { return ref(s & refMask) }

// A table holds the keys whose hashes share their first depth bits, with linear probing. The next
// bits choose a key's home slot, where probing starts. Home slots are therefore in hash order
// however the tables split, so a hash can serve as a cursor that survives any change.
type table struct {
	slots   *[tableSlots]slot
	soonest int64 // no item expires earlier
	count   int32
	depth   uint8
}

func newTable(depth uint8, soonest int64) *table {
	return &table{slots: new([tableSlots]slot), depth: depth, soonest: soonest}
}

func following(at uint) uint { return (at + 1) % tableSlots }

func (t *table) home(h hash) uint { return uint(h>>(maxDepth-t.depth)) % tableSlots }

// nextHome and end return the first hash past h's home slot, and past its table.
func (t *table) nextHome(h hash) hash { return h | (1<<(maxDepth-t.depth) - 1) + 1 }
func (t *table) end(h hash) hash      { return h | (1<<(hashBits-t.depth) - 1) + 1 }

func (t *table) insert(s slot) (at uint) {
	for at = t.home(s.hash()); t.slots[at] != 0; {
		at = following(at)
	}
	t.slots[at] = s
	t.count++
	return at
}

// remove closes the gap with later slots, so there are no tombstones.
func (t *table) remove(gap uint) {
	for at := following(gap); t.slots[at] != 0; at = following(at) {
		if (at-t.home(t.slots[at].hash()))%tableSlots >= (at-gap)%tableSlots {
			t.slots[gap], gap = t.slots[at], at
		}
	}
	t.slots[gap] = 0
	t.count--
}

// An index is an extendible hash table (Fagin et al., 1979).
type index struct {
	directory []*table
	depth     uint8
}

func newIndex() index { return index{directory: []*table{newTable(0, math.MaxInt64)}} }

func (x *index) table(h hash) *table { return x.directory[h>>(hashBits-x.depth)] }

// install makes t the table for h, and for all that share its prefix.
func (x *index) install(t *table, h hash) {
	span := hash(1) << (x.depth - t.depth)
	first := h >> (hashBits - x.depth) &^ (span - 1)
	for i := range span {
		x.directory[first+i] = t
	}
}

// split halves the table of h.
func (x *index) split(h hash) {
	low := x.table(h)
	if low.depth == x.depth {
		doubled := make([]*table, 2*len(x.directory))
		for i := range doubled {
			doubled[i] = x.directory[i/2]
		}
		x.directory, x.depth = doubled, x.depth+1
	}
	low.depth++
	bit := hash(1) << (hashBits - low.depth)
	x.install(newTable(low.depth, low.soonest), h|bit)
	x.refill(low)
}

// merge joins the table of h with its sibling, if both are nearly empty.
func (x *index) merge(h hash) bool {
	t := x.table(h)
	if t.depth == 0 || t.count >= mergeBelow {
		return false
	}
	sibling := x.table(h ^ 1<<(hashBits-t.depth))
	if sibling.depth != t.depth || t.count+sibling.count >= mergeBelow {
		return false
	}
	t.depth--
	t.soonest = min(t.soonest, sibling.soonest)
	x.install(t, h)
	x.refill(t)
	x.refill(sibling)
	return true
}

// refill puts each slot of t where it now belongs.
func (x *index) refill(t *table) {
	slots := *t.slots
	*t.slots, t.count = [tableSlots]slot{}, 0
	for _, s := range &slots {
		if s != 0 {
			x.table(s.hash()).insert(s)
		}
	}
}

// repoint updates the slot of an item that has moved.
func (x *index) repoint(h hash, from, to ref) {
	t := x.table(h)
	at := t.home(h)
	for t.slots[at].ref() != from {
		at = following(at)
	}
	t.slots[at] = t.slots[at]&^refMask | slot(to)
}
