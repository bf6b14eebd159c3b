package store

import "math/rand/v2"

// A Cursor is a place in the order of hashes. A walk starts and ends at 0.
type Cursor uint64

const cursorSpace = shardCount * hashSpace

// makeCursor takes hashSpace as the start of the next shard.
func makeCursor(shard uint, h hash) Cursor {
	return (Cursor(shard)<<hashBits + Cursor(h)) % cursorSpace
}

func (c Cursor) shard() uint { return uint(c>>hashBits) % shardCount }
func (c Cursor) hash() hash  { return hash(c % hashSpace) }

// walk yields a keyspace's live items in c's shard, from c on. Once yield has
// returned false it goes on only to the end of that home slot, and returns what follows.
func (tx *Tx) walk(k keyspace, c Cursor, yield func(item) (more bool)) Cursor {
	p, h := tx.store.shards[c.shard()].partitions[k], c.hash()
	if p.isEmpty() {
		h = hashSpace
	}
	for more := true; more && h < hashSpace; {
		t := p.table(h)
		next := t.nextHome(h)
		for at := t.home(h); t.slots[at] != 0; at = following(at) {
			if s := t.slots[at]; h <= s.hash() && s.hash() < next {
				if it := p.arena.item(s.ref()); !tx.expired(it) {
					more = yield(it) && more
				}
			}
		}
		h = next
	}
	return makeCursor(c.shard(), h)
}

// Scan yields about count keys from c on. A walk from 0 to 0 yields exactly once each key that was
// there throughout. The keys are valid until the command ends or changes something.
func (tx *Tx) Scan(c Cursor, count int, yield func(key []byte)) Cursor {
	tx.lockAndDependOnAll()
	for {
		c = tx.walk(tx.keyspace(), c, func(it item) bool {
			yield(it.key())
			tx.work += cacheLine + len(it.key())
			count--
			return count > 0
		})
		if c == 0 || count <= 0 {
			return c
		}
	}
}

// RandomKey returns a key, as Scan does.
func (tx *Tx) RandomKey() (key []byte, found bool) {
	take := func(k []byte) { key, found = k, true }
	if tx.Scan(rand.N[Cursor](cursorSpace), 1, take); !found {
		tx.Scan(0, 1, take)
	}
	return key, found
}
