package store

// WarmGroup is about as many cache misses as a core can have in flight.
const WarmGroup = 16

const cacheLine = 64

// Warm brings the items of up to WarmGroup keys into the processor's cache.
// Commands would wait for their misses one after another; each loop here has
// them overlap. It holds many locks at once, so it pays only with one loop.
func (tx *Tx) Warm(keys [][]byte) {
	var group [WarmGroup]struct {
		shard     *shard
		partition *partition
		table     *table
		item      item
		hash      hash
	}
	var shards uint32
	places := group[:min(len(keys), WarmGroup)]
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
	tx.warmed = sum
	tx.unlock()
}
