package store

const (
	// maxSpared bounds the search for an item that has not been used. The next item is evicted regardless.
	maxSpared = 512
	// homesPerLock bounds how long eviction keeps a shard from its clients.
	homesPerLock = 128
)

// A location is a position in the order of all keys: by shard, then keyspace, then hash.
type location struct {
	shard    uint
	keyspace keyspace
	hash     hash
}

// nowhere is the location of no key.
var nowhere = location{shard: shardCount}

// evict moves the hand of the CLOCK algorithm through all keys until the store
// is within its limit. It passes over the key at keep, which has just been written.
func (tx *Tx) evict(keep location) {
	s := tx.store
	s.handMu.Lock()
	defer s.handMu.Unlock()
	spared := 0
	// The first lap may only clear flags. What is over the limit after the second was added by other loops.
	for laps, hand := 0, &s.hand; s.used.Load() > s.limit && laps < 3; {
		sh := &s.shards[hand.shard]
		tx.lock(1 << hand.shard)
		for hand.keyspace < Databases && (hand.hash == hashSpace || sh.partitions[hand.keyspace].isEmpty()) {
			hand.keyspace, hand.hash = hand.keyspace+1, 0
		}
		if hand.keyspace < Databases {
			spared = tx.evictAtHand(keep, spared)
		} else {
			*hand = location{shard: (hand.shard + 1) % shardCount}
			if hand.shard == 0 {
				laps++
			}
		}
		tx.unlock()
	}
}

func (p *partition) isEmpty() bool { return p == nil || p.items == 0 }

// evictAtHand advances the hand within one partition. It returns how many items in a row have been spared.
func (tx *Tx) evictAtHand(keep location, spared int) int {
	s, hand := tx.store, &tx.store.hand
	sh := &s.shards[hand.shard]
	p := sh.partitions[hand.keyspace]
	for homes := 0; homes < homesPerLock && hand.hash < hashSpace && s.used.Load() > s.limit; homes++ {
		h := hand.hash
		t := p.table(h)
		next := t.nextHome(h)
		for at := t.home(h); t.slots[at] != 0; {
			switch candidate := t.slots[at]; {
			case candidate.hash() < h || candidate.hash() >= next || keep == location{hand.shard, p.keyspace, candidate.hash()}:
			case candidate&visited != 0 && spared < maxSpared:
				t.slots[at] &^= visited
				spared++
			default:
				tx.logChange(sh, candidate.hash(), record{kind: deleteRecord, keyspace: p.keyspace, key: p.arena.item(candidate.ref()).key()})
				s.remove(p, t, at)
				sh.counters[Evicted]++
				spared = 0
				continue // another item has moved into this slot
			}
			at = following(at)
		}
		s.shrinkIndex(p, h)
		hand.hash = next
	}
	return spared
}
