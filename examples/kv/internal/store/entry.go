package store

// An Entry is a key that has been looked up, and its item if it has one. Only
// Exists, Tally, Value, Attributes, Set and Patch may be called without an item.
type Entry struct {
	tx        *Tx
	key       []byte
	shard     *shard
	partition *partition
	number    uint
	hash      hash
	table     *table
	at        uint
	item      item
}

func (e *Entry) location() location { return location{e.number, e.partition.keyspace, e.hash} }

// Exists tells whether the key has a value.
func (e *Entry) Exists() bool { return e.item != nil }

// Value returns the store's own memory. Copy it before you pass it to Set or Patch.
func (e *Entry) Value() []byte {
	if e.item == nil {
		return nil
	}
	return e.item.value()
}

// Attributes are zero for a key that does not exist.
func (e *Entry) Attributes() Attributes {
	if e.item == nil {
		return Attributes{}
	}
	return e.item.attributes()
}

// Version changes with the value. It is memcached's CAS token, and never 0.
func (e *Entry) Version() uint64 { return e.item.header().version }

// Size returns the bytes that the item takes.
func (e *Entry) Size() int { return len(e.item) }

// Idle returns the seconds since the item was written or used.
func (e *Entry) Idle() int64 {
	return max(0, e.tx.store.Seconds()-int64(e.item.header().accessed))
}

// Use protects the item from the next round of eviction.
func (e *Entry) Use() {
	e.table.slots[e.at] |= visited
	h := e.item.header()
	h.marks |= Fetched
	h.accessed = e.tx.store.seconds.Load()
}

// Claim sets the mark Claimed.
func (e *Entry) Claim() { e.item.header().marks |= Claimed }

// Set gives the key a value.
func (e *Entry) Set(value []byte, a Attributes) error {
	if err := e.resize(len(value), false); err != nil {
		return err
	}
	e.tx.work += copy(e.item.value(), value)
	h := e.item.header()
	h.flags, h.marks = a.Flags, a.Marks
	if a.Expires != 0 || h.expires != 0 { // most keys never expire
		e.expireAt(a.Expires)
	}
	if e.shard.changes != nil {
		e.log(record{kind: setRecord, value: value, Attributes: a})
	}
	return nil
}

// Patch writes data into the value, which grows with zeros as needed.
func (e *Entry) Patch(offset int, data []byte) error {
	if !e.Exists() {
		if err := e.tx.Fits(len(e.key), offset+len(data)); err != nil {
			return err
		}
		e.tx.approved = true // otherwise a refusal below would leave an empty key behind
		defer e.tx.endApproval()
		if err := e.Set(nil, Attributes{}); err != nil {
			return err
		}
	}
	had := len(e.item.value())
	if err := e.resize(max(had, offset+len(data)), true); err != nil {
		return err
	}
	value := e.item.value()
	clear(value[had:max(had, offset)])
	copy(value[offset:], data)
	e.item.header().marks = 0
	e.log(record{kind: patchRecord, value: data, Attributes: Attributes{Flags: uint32(offset)}})
	return nil
}

// SetExpiry takes Unix milliseconds, or 0 for never. If the journal has no room, nothing has changed.
func (e *Entry) SetExpiry(expires int64) error {
	if err := e.tx.fitsJournal(len(e.key)); err != nil {
		return err
	}
	e.logExpiry(expires)
	return nil
}

func (e *Entry) logExpiry(expires int64) {
	e.expireAt(expires)
	e.log(record{kind: touchRecord, Attributes: e.item.attributes()})
}

// Invalidate marks the item Stale and not Claimed, and changes its version.
func (e *Entry) Invalidate() error {
	if err := e.tx.fitsJournal(len(e.key)); err != nil {
		return err
	}
	h := e.item.header()
	h.marks = h.marks&^Claimed | Stale
	e.newVersion()
	e.logExpiry(h.expires)
	return nil
}

// Delete removes the item.
func (e *Entry) Delete() {
	e.drop()
	e.log(record{kind: deleteRecord})
}

func (e *Entry) drop() {
	e.tx.store.remove(e.partition, e.table, e.at)
	e.tx.store.shrinkIndex(e.partition, e.hash)
	e.item = nil
}

func (e *Entry) newVersion() {
	e.shard.version += shardCount
	e.item.header().version = e.shard.version
}

func (e *Entry) expireAt(expires int64) {
	e.item.header().expires = expires
	s := &e.table.slots[e.at]
	if *s&expiring != 0 {
		*s &^= expiring
		e.partition.expiring--
	}
	if expires != 0 {
		*s |= expiring
		e.partition.expiring++
		e.table.soonest = min(e.table.soonest, expires)
	}
}

// resize prepares the item for a new value. If it fails, nothing has changed.
func (e *Entry) resize(valueLen int, keepValue bool) error {
	if err := e.tx.Fits(len(e.key), valueLen); err != nil {
		return err
	}
	class := classOf(headerSize + len(e.key) + valueLen)
	var err error
	if e.item == nil {
		err = e.create(class)
	} else if class != e.table.slots[e.at].ref().class() {
		err = e.move(class, keepValue)
	}
	if err != nil {
		return err
	}
	h := e.item.header()
	h.valueLen, h.accessed = uint32(valueLen), e.tx.store.seconds.Load()
	e.table.slots[e.at] |= visited
	e.newVersion()
	e.shard.counters[Stored]++
	return nil
}

func (e *Entry) allocate(class int) (ref, error) {
	r, err := e.partition.arena.allocate(class)
	if err == nil {
		e.item, e.tx.grew = e.partition.arena.item(r), true
		e.tx.work += len(e.item)
		e.tx.store.charge(e.partition, len(e.item))
	}
	return r, err
}

func (e *Entry) create(class int) error {
	p := e.partition
	for e.table = p.table(e.hash); e.table.count >= splitAt; e.table = p.table(e.hash) {
		if e.table.depth == maxDepth {
			return ErrNoMemory
		}
		p.split(e.hash)
		e.tx.store.charge(p, tableBytes)
	}
	r, err := e.allocate(class)
	if err != nil {
		return err
	}
	*e.item.header() = header{keyLen: uint16(len(e.key))}
	copy(e.item[headerSize:], e.key)
	e.at = e.table.insert(makeSlot(e.hash, r))
	p.items++
	return nil
}

func (e *Entry) move(class int, keepValue bool) error {
	kept := e.item[:headerSize+len(e.key)]
	if keepValue {
		kept = e.item[:e.item.size()]
	}
	r, err := e.allocate(class)
	if err != nil {
		return err
	}
	copy(e.item, kept)
	s := &e.table.slots[e.at]
	old := s.ref()
	*s = *s&^refMask | slot(r)
	e.tx.store.release(e.partition, old)
	return nil
}
