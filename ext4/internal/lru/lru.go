package lru

// A Map is empty at its zero value. Its owner decides when to evict.
type Map[V any] struct {
	entries map[uint64]*entry[V]
	// ring.next is the newest entry, and ring.prev the oldest.
	ring entry[V]
}

type entry[V any] struct {
	prev, next *entry[V]
	key        uint64
	value      *V
}

func (e *entry[V]) unlink() { e.prev.next, e.next.prev = e.next, e.prev }

func (m *Map[V]) pushFront(e *entry[V]) {
	e.prev, e.next = &m.ring, m.ring.next
	e.prev.next, e.next.prev = e, e
}

func (m *Map[V]) Len() int { return len(m.entries) }

// Get returns nil for a missing key, and makes any other the newest.
func (m *Map[V]) Get(key uint64) *V {
	e := m.entries[key]
	if e == nil {
		return nil
	}
	e.unlink()
	m.pushFront(e)
	return e.value
}

// Put stores a value as the newest.
func (m *Map[V]) Put(key uint64, value *V) {
	if m.entries == nil {
		m.entries = map[uint64]*entry[V]{}
		m.ring.prev, m.ring.next = &m.ring, &m.ring
	}
	m.Delete(key)
	e := &entry[V]{key: key, value: value}
	m.entries[key] = e
	m.pushFront(e)
}

// Delete forgets a key.
func (m *Map[V]) Delete(key uint64) {
	if e := m.entries[key]; e != nil {
		e.unlink()
		delete(m.entries, key)
	}
}

// Evict removes and returns the oldest value of a map that is not empty.
func (m *Map[V]) Evict() *V {
	e := m.ring.prev
	m.Delete(e.key)
	return e.value
}
