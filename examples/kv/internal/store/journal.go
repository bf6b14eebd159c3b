package store

// A Position counts the bytes of records that a Journal has taken.
type Position = uint64

// A Journal is told of every change, in the order in which they happen to each key.
type Journal interface {
	// Append copies records that must survive a crash together or not at all, and returns their end.
	// It must not block.
	Append(records []byte) Position
	// CheckRoom returns an error if records of this size should not be appended.
	CheckRoom(size int) error
	// End returns the end of all records.
	End() Position
}

const (
	// maxCommandRecords bounds what one command, such as EXEC, logs.
	maxCommandRecords = 512 << 20
	// keptRecords is the largest buffer that a Tx keeps between commands.
	keptRecords = 1 << 20
)

// changes remembers the journal position of the last change to each key of a shard, deletions
// included. Several keys share an entry, so a reader may wait for a commit that it does not need.
type changes struct {
	keys  [2048]Position
	flush Position
}

func (c *changes) of(h hash) *Position { return &c.keys[int(h)%len(c.keys)] }

// Attach starts logging to j, after any Replay and before any other use. It
// then removes the keys that expired or were due to be flushed in the meantime.
func (s *Store) Attach(j Journal) {
	s.journal = j
	for i := range s.shards {
		s.shards[i].changes = new(changes)
	}
	tx := s.NewTx()
	tx.keepTime()
	tx.sweepAll()
	tx.ResetCounters()
	tx.Done()
}

// TakeDependency returns how far the journal must be durable for all that the
// Tx has read and written since the last call to survive a crash.
func (tx *Tx) TakeDependency() Position {
	p := tx.depends
	tx.depends = 0
	return p
}

// TakeWrote reports whether the Tx has logged a change since the last call.
func (tx *Tx) TakeWrote() bool {
	wrote := tx.wrote
	tx.wrote = false
	return wrote
}

// lockAndDependOnAll starts a command whose answer depends on every key.
func (tx *Tx) lockAndDependOnAll() {
	if tx.LockAll(); tx.store.journal != nil {
		tx.depends = max(tx.depends, tx.store.journal.End())
	}
}

func (tx *Tx) log(r record) {
	if tx.store.journal != nil {
		tx.records = r.appendTo(tx.records)
	}
}

func (tx *Tx) logChange(sh *shard, h hash, r record) {
	if sh.changes != nil {
		tx.log(r)
		tx.changed = append(tx.changed, sh.changes.of(h))
	}
}

// logForAllKeys logs a change that any later read may depend on.
func (tx *Tx) logForAllKeys(r record) {
	tx.log(r)
	for i := range tx.store.shards {
		if c := tx.store.shards[i].changes; c != nil {
			tx.changed = append(tx.changed, &c.flush)
		}
	}
}

func (e *Entry) log(r record) {
	r.key, r.keyspace = e.key, e.partition.keyspace
	e.tx.logChange(e.shard, e.hash, r)
}

// publish appends the command's records to the journal. Its locks are still held, so each key's
// records are in order.
func (tx *Tx) publish() {
	tx.depends, tx.wrote = tx.store.journal.Append(tx.records), true
	for _, p := range tx.changed {
		*p = tx.depends
	}
	tx.records, tx.changed = tx.records[:0], tx.changed[:0]
	if cap(tx.records) > keptRecords {
		tx.records, tx.changed = nil, nil
	}
}
