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

// Stats describe a store.
type Stats struct {
	Databases [Databases]KeyCount
	Counters  [counterCount]uint64
}

// A KeyCount describes a database. Items includes expired ones that are yet to be swept.
type KeyCount struct{ Items, Expiring int }

// count adds up a keyspace. The caller holds every lock.
func (s *Store) count(k keyspace) (total KeyCount) {
	for i := range s.shards {
		if p := s.shards[i].partitions[k]; p != nil {
			total.Items += p.items
			total.Expiring += p.expiring
		}
	}
	return total
}

// Stats locks the whole store. Its figures may include changes that are not durable yet.
func (tx *Tx) Stats() (total Stats) {
	tx.LockAll()
	for db, k := range tx.store.keyspaces {
		total.Databases[db] = tx.store.count(k)
	}
	for i := range tx.store.shards {
		for c, n := range &tx.store.shards[i].counters {
			total.Counters[c] += n
		}
	}
	return total
}

// Len counts the items of the selected database. The answer depends on every change so far.
func (tx *Tx) Len() int {
	tx.lockAndDependOnAll()
	return tx.store.count(tx.keyspace()).Items
}

// ResetCounters locks the whole store, and zeroes its counters.
func (tx *Tx) ResetCounters() {
	tx.LockAll()
	for i := range tx.store.shards {
		clear(tx.store.shards[i].counters[:])
	}
}
