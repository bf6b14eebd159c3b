package store

import "math"

// unknownLimit stands for the limit of a journal that has recorded none. Version 1 of the format could not.
const unknownLimit = -1

// ExceedsLoweredLimit reports whether the replayed items need more than the
// limit because the limit has been lowered. Call it after Replay and before Attach.
//
// Items can also exceed an unchanged limit by a little. The index's size depends
// on a random seed, and a crash can fall between a write and its evictions.
func (s *Store) ExceedsLoweredLimit(crashed bool) bool {
	tx, logged := s.NewTx(), s.loggedLimit.Load()
	if when := s.flushAt.Load(); when != 0 && when <= tx.Now() {
		tx.empty(s.keyspaces[0]) // Attach does it again, and logs it
	}
	tx.sweepAll()
	if logged != unknownLimit {
		return s.exceeds(logged, s.Used())
	}
	needed, largest := s.cellBytes()
	if crashed {
		needed -= largest
	}
	for k := range keyspace(Databases) {
		needed += leastIndexBytes(s.count(k).Items)
	}
	return s.exceeds(0, needed)
}

// leastIndexBytes is a lower bound on what the index of a keyspace took under
// another seed. Every table that more than splitAt keys hash to was split, and the
// number of keys for a table is close to normally distributed.
func leastIndexBytes(items int) int64 {
	const (
		full       = splitAt + 2 // leaves room for the error of the normal approximation
		deviations = 6
		spare      = 4 // tables, for when there are too few for that approximation
	)
	var splits, variance float64
	for tables := float64(shardCount); tables < float64(items); tables *= 2 {
		keys := float64(items) / tables
		chance := math.Erfc((full-keys)/math.Sqrt(2*keys)) / 2
		splits, variance = splits+tables*chance, variance+tables*chance*(1-chance)
	}
	return tableBytes * int64(max(0, splits-deviations*math.Sqrt(variance)-spare))
}

// exceeds reports whether the limit is below both the former limit and the bytes needed.
func (s *Store) exceeds(former, needed int64) bool {
	return s.limit > 0 && (former == 0 || s.limit < former) && needed > s.limit
}

// cellBytes returns what the items take without the index, and what the largest of them takes.
func (s *Store) cellBytes() (total, largest int64) {
	for i := range s.shards {
		for _, p := range s.shards[i].partitions {
			for class := 0; p != nil && class < classCount; class++ {
				if k := &p.arena[class]; k.count > 0 {
					total, largest = total+int64(k.count*k.size), max(largest, int64(k.size))
				}
			}
		}
	}
	return total, largest
}

// Shrink evicts until the store is within its limit.
func (s *Store) Shrink() {
	if s.limit > 0 {
		s.NewTx().evict(nowhere)
	}
}

// LogLimit records the limit in the journal, for ExceedsLoweredLimit at the next start.
func (s *Store) LogLimit() {
	tx := s.NewTx()
	tx.LockAll()
	defer tx.Done()
	if s.loggedLimit.Swap(s.limit) != s.limit {
		tx.log(limitRecordOf(s.limit))
	}
}

func limitRecordOf(limit int64) record {
	return record{kind: limitRecord, Attributes: Attributes{Expires: limit}}
}
