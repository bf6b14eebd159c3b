package store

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
	cells, largest := s.cellBytes()
	if crashed {
		cells -= largest
	}
	return s.exceeds(0, cells)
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
