package store

import (
	"context"
	"math"
	"time"
)

const (
	maintainEvery = 250 * time.Millisecond
	// Background work runs for workSlice, and then sleeps for restTime.
	workSlice    = 200 * time.Microsecond
	longestSlice = 5 * time.Millisecond
	restTime     = time.Millisecond
	// tablesPerLock bounds a search for a table in which something has expired.
	tablesPerLock = 256
)

// A pacer makes a background job pause often, so that it does not hold a core that an event loop needs.
type pacer struct{ sliceEnds time.Time }

func (p *pacer) step() {
	switch now := time.Now(); {
	case p.sliceEnds.IsZero():
		p.sliceEnds = now.Add(workSlice)
	case now.After(p.sliceEnds):
		time.Sleep(restTime)
		// A busy event loop can keep the core for long. The job then gets a longer slice, so that it still makes progress.
		p.sliceEnds = time.Now().Add(min(time.Since(now)/(restTime/workSlice), longestSlice))
	}
}

// Maintain removes expired keys and returns free memory to the kernel, until ctx ends.
func (s *Store) Maintain(ctx context.Context) {
	tx := s.NewTx()
	ticker := time.NewTicker(maintainEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			tx.maintain(ctx)
		}
	}
}

func (tx *Tx) maintain(ctx context.Context) {
	var pace pacer
	for number := uint(0); number < shardCount && ctx.Err() == nil; number++ {
		tx.keepTime()
		for _, k := range tx.keyspacesInUse(number) {
			for h := hash(0); h < hashSpace; pace.step() {
				tx.keepTime()
				h = tx.sweep(location{number, k, h})
			}
			for class := 0; class < classCount; pace.step() {
				class = tx.trim(number, k, class)
			}
		}
	}
}

// keyspacesInUse returns those that have a partition in a shard.
func (tx *Tx) keyspacesInUse(number uint) (used []keyspace) {
	tx.lock(1 << number)
	defer tx.unlock()
	for _, p := range tx.store.shards[number].partitions {
		if p != nil {
			used = append(used, p.keyspace)
		}
	}
	return used
}

// sweepAll removes every expired item, without a pause.
func (tx *Tx) sweepAll() {
	for number := range uint(shardCount) {
		for _, k := range tx.keyspacesInUse(number) {
			for h := hash(0); h < hashSpace; {
				h = tx.sweep(location{number, k, h})
			}
		}
	}
}

// keepTime advances the coarse clock, and carries out a FlushAt that is due.
func (tx *Tx) keepTime() {
	tx.StartBatch()
	s := tx.store
	s.seconds.Store(uint32(tx.Now() / 1000))
	if when := s.flushAt.Load(); when != 0 && when <= tx.Now() {
		if tx.LockAll(); s.flushAt.Load() == when {
			tx.Flush()
		}
		tx.Done()
	}
}

// sweep clears the expired items from at most one table, from a location on.
// It logs nothing, because the journal has their expiry times.
func (tx *Tx) sweep(from location) (next hash) {
	tx.lock(1 << from.shard)
	defer tx.unlock()
	sh, h := &tx.store.shards[from.shard], from.hash
	p := sh.partitions[from.keyspace]
	if p == nil || p.expiring == 0 {
		return hashSpace
	}
	t := p.table(h)
	for skipped := 0; t.soonest >= tx.Now(); skipped++ {
		if h = t.end(h); h == hashSpace || skipped == tablesPerLock {
			return h
		}
		t = p.table(h)
	}
	t.soonest = math.MaxInt64
	for at := uint(0); at < tableSlots; {
		if s := t.slots[at]; s&expiring != 0 {
			it := p.arena.item(s.ref())
			if tx.expired(it) {
				tx.store.remove(p, t, at)
				sh.counters[Expired]++
				continue // another has moved into this slot
			}
			t.soonest = min(t.soonest, it.header().expires)
		}
		at++
	}
	next = t.end(h)
	tx.store.shrinkIndex(p, h)
	return next
}

// trim trims at most one size class, from class on.
func (tx *Tx) trim(number uint, k keyspace, class int) (next int) {
	tx.lock(1 << number)
	defer tx.unlock()
	p := tx.store.shards[number].partitions[k]
	for ; p != nil && class < classCount; class++ {
		if p.arena[class].shrunk {
			p.arena[class].trim()
			return class + 1
		}
	}
	return classCount
}
