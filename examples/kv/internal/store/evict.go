package store

const (
	// maxSpared bounds the search for an item that has not been used: the next goes regardless.
	maxSpared = 512
	// homesPerLock bounds how long the hand keeps a shard from its clients.
	homesPerLock = 128
	// noCursor is a place where no key is.
	noCursor Cursor = cursorSpace
)

// evict moves a CLOCK hand through the hashes until the store is within its
// limit. It passes over the key at keep, which has only just been written.
func (tx *Tx) evict(keep Cursor) {
	s := tx.store
	s.handMu.Lock()
	defer s.handMu.Unlock()
	spared := 0
	// The first lap may only clear flags; after the second, others are the ones adding.
	for laps := 0; s.used.Load() > s.limit && laps < 3; {
		number, h := s.hand.shard(), s.hand.hash()
		sh := &s.shards[number]
		tx.lock(1 << number)
		if sh.items == 0 {
			h = hashSpace
		}
		for homes := 0; homes < homesPerLock && h < hashSpace && s.used.Load() > s.limit; homes++ {
			t := sh.table(h)
			next := t.nextHome(h)
			for at := t.home(h); t.slots[at] != 0; {
				switch candidate := t.slots[at]; {
				case candidate.hash() < h || candidate.hash() >= next || makeCursor(number, candidate.hash()) == keep:
				case candidate&visited != 0 && spared < maxSpared:
					t.slots[at] &^= visited
					spared++
				default:
					tx.logChange(sh, candidate.hash(), record{kind: deleteRecord, key: sh.arena.item(candidate.ref()).key()})
					s.remove(sh, t, at)
					sh.counters[Evicted]++
					spared = 0
					continue // another has moved into this slot
				}
				at = following(at)
			}
			s.shrinkIndex(sh, h)
			h = next
		}
		tx.unlock()
		s.hand = makeCursor(number, h)
		if s.hand == 0 {
			laps++
		}
	}
}
