package store

// PrefetchGroup is about as many cache misses as a core can have in flight.
const PrefetchGroup = 16

const cacheLine = 64

// Prefetch loads the items of up to PrefetchGroup keys into the processor's cache. Separate
// commands would wait for their cache misses one after another, whereas each pass here lets them
// overlap. It holds many locks at once, so it is worthwhile only with a single event loop.
func (tx *Tx) Prefetch(keys [][]byte) {
	var group [PrefetchGroup]struct {
		shard     *shard
		partition *partition
		table     *table
		item      item
		hash      hash
	}
	var shards uint32
	places := group[:min(len(keys), PrefetchGroup)]
	for i := range places {
		number, h := tx.store.locate(keys[i])
		places[i].shard, places[i].hash = &tx.store.shards[number], h
		shards |= 1 << number
	}
	tx.lock(shards)
	var sum uint64
	k := tx.keyspace()
	for i := range places {
		p := &places[i]
		p.partition = p.shard.partition(k)
		p.table = p.partition.table(p.hash)
		sum += uint64(p.table.slots[p.table.home(p.hash)])
	}
	for i := range places {
		p := &places[i]
		for t, at := p.table, p.table.home(p.hash); t.slots[at] != 0 && p.item == nil; at = following(at) {
			if t.slots[at].hash() == p.hash {
				p.item = p.partition.arena.item(t.slots[at].ref())
			}
		}
	}
	for i := range places {
		if it := places[i].item; it != nil {
			last := len(it) - 1
			sum += uint64(it[0] + it[min(last, cacheLine)] + it[min(last, 2*cacheLine)] + it[min(last, 3*cacheLine)])
		}
	}
	tx.prefetched = sum
	tx.unlock()
}
