package store

// A Counter counts one kind of event.
type Counter int

// Each counter of hits is followed by its counter of misses.
const (
	GetHits Counter = iota
	GetMisses
	DeleteHits
	DeleteMisses
	IncrHits
	IncrMisses
	DecrHits
	DecrMisses
	TouchHits
	TouchMisses
	CASHits
	CASMisses
	CASConflicts
	Sets
	Stored
	Expired
	Evicted
	counterCount
)

// Count adds one to a counter. The shard's lock is held anyway, so this is no atomic operation.
func (e *Entry) Count(c Counter) { e.shard.counters[c]++ }

// Tally counts a hit if the key exists, and otherwise the matching miss.
func (e *Entry) Tally(hits Counter) {
	if e.item == nil {
		hits++
	}
	e.Count(hits)
}

// Stats describe a store. Items includes expired ones that are yet to be swept.
type Stats struct {
	Items, Expiring int
	Counters        [counterCount]uint64
}

// Stats locks the whole store. Its figures may include changes that are not durable yet.
func (tx *Tx) Stats() (total Stats) {
	tx.LockAll()
	for i := range tx.store.shards {
		sh := &tx.store.shards[i]
		total.Items += sh.items
		total.Expiring += sh.expiring
		for c, n := range &sh.counters {
			total.Counters[c] += n
		}
	}
	return total
}

// Len is Stats().Items as an answer that depends on every change.
func (tx *Tx) Len() int {
	tx.survey()
	return tx.Stats().Items
}

// ResetCounters locks the whole store, and zeroes its counters.
func (tx *Tx) ResetCounters() {
	tx.LockAll()
	for i := range tx.store.shards {
		clear(tx.store.shards[i].counters[:])
	}
}
