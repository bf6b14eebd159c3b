package store

import (
	"encoding/binary"
	"errors"
	"slices"
)

// Records are a stored format, which docs/kv.md describes. Each record states a result and not a
// computation. So it is harmless to replay one over a snapshot that already shows its effect.
type recordKind uint8

const (
	setRecord recordKind = 1 + iota
	deleteRecord
	touchRecord
	patchRecord // Flags is the offset
	flushAllRecord
	flushAtRecord
	flushRecord // this kind and those below are new in version 2
	keyspacesRecord
	limitRecord // Expires is the limit

	lastRecordKind = limitRecord
)

const (
	recordHeader = 20
	// keyspaceShift places the keyspace above the marks. Those bits are zero in version 1.
	keyspaceShift = 4
)

var errBadRecord = errors.New("a record is malformed")

type record struct {
	kind     recordKind
	keyspace keyspace
	Attributes
	key, value []byte
}

func (r *record) appendTo(b []byte) []byte {
	b = append(b, byte(r.kind), byte(r.keyspace)<<keyspaceShift|byte(r.Marks&Stale))
	b = binary.LittleEndian.AppendUint16(b, uint16(len(r.key)))
	b = binary.LittleEndian.AppendUint32(b, uint32(len(r.value)))
	b = binary.LittleEndian.AppendUint64(b, uint64(r.Expires))
	b = binary.LittleEndian.AppendUint32(b, r.Flags)
	return append(append(b, r.key...), r.value...)
}

func parseRecord(b []byte) (r record, rest []byte, _ error) {
	if len(b) < recordHeader {
		return r, nil, errBadRecord
	}
	r.kind, r.keyspace, r.Marks = recordKind(b[0]), keyspace(b[1]>>keyspaceShift), Marks(b[1]&(1<<keyspaceShift-1))
	keyLen, valueLen := int(binary.LittleEndian.Uint16(b[2:])), int(binary.LittleEndian.Uint32(b[4:]))
	r.Expires, r.Flags = int64(binary.LittleEndian.Uint64(b[8:])), binary.LittleEndian.Uint32(b[16:])
	if b = b[recordHeader:]; len(b) < keyLen+valueLen || r.kind < setRecord || r.kind > lastRecordKind || r.Marks&^Stale != 0 {
		return r, nil, errBadRecord
	}
	r.key, r.value = b[:keyLen], b[keyLen:keyLen+valueLen]
	return r, b[keyLen+valueLen:], nil
}

// Replay applies records, before the store has a journal. Nothing expires or
// is evicted meanwhile, since a later record may yet refer to it.
func (s *Store) Replay(records []byte) error {
	tx := s.NewTx()
	tx.replaying = true
	tx.LockAll()
	defer tx.Done()
	for len(records) > 0 {
		r, rest, err := parseRecord(records)
		if err == nil {
			err = tx.apply(r)
		}
		if err != nil {
			return err
		}
		records = rest
	}
	return nil
}

func (tx *Tx) apply(r record) error {
	switch s := tx.store; r.kind {
	case flushAllRecord:
		tx.FlushAll()
	case flushAtRecord:
		tx.FlushAt(r.Expires)
	case flushRecord:
		tx.empty(r.keyspace)
	case keyspacesRecord:
		keyspaces, err := parseKeyspaces(r.value)
		if err != nil {
			return err
		}
		s.keyspaces = keyspaces
	case limitRecord:
		s.loggedLimit.Store(r.Expires)
	default:
		tx.Select(Database(slices.Index(s.keyspaces[:], r.keyspace)))
		return tx.applyToKey(r)
	}
	return nil
}

func (tx *Tx) applyToKey(r record) error {
	switch e := tx.Find(r.key); {
	case r.kind == setRecord:
		return e.Set(r.value, r.Attributes)
	case !e.Exists(): // the key was deleted before the snapshot reached it
	case r.kind == deleteRecord:
		e.Delete()
	case r.kind == touchRecord:
		e.item.header().marks = r.Marks
		e.logExpiry(r.Expires)
	case r.kind == patchRecord:
		return e.Patch(int(r.Flags), r.value)
	}
	return nil
}

const (
	snapshotPiece   = 1 << 20  // what Snapshot gathers for one write
	snapshotPerLock = 16 << 10 // and what it copies under one lock
)

// Snapshot writes records that rebuild the store, while other goroutines go on changing it. The
// result is exact once the records that were logged since it began are replayed after it.
func (s *Store) Snapshot(write func(records []byte) error) error {
	tx := s.NewTx()
	tx.replaying = true // keeps expired items: a batch that began earlier may yet renew one
	piece := tx.appendSettings(nil)
	var pace pacer
	for k := range keyspace(Databases) {
		for c, more := Cursor(0), true; more; pace.step() {
			enough := len(piece) + snapshotPerLock
			tx.lock(1 << c.shard())
			c = tx.walk(k, c, func(it item) bool {
				piece = (&record{kind: setRecord, keyspace: k, key: it.key(), value: it.value(), Attributes: it.attributes()}).appendTo(piece)
				return len(piece) < enough
			})
			tx.unlock()
			more = c != 0
			if last := !more && k == Databases-1; len(piece) >= snapshotPiece || last && len(piece) > 0 {
				if err := write(piece); err != nil {
					return err
				}
				piece = piece[:0]
			}
		}
	}
	return nil
}

// appendSettings appends the records that concern no single key.
func (tx *Tx) appendSettings(b []byte) []byte {
	tx.LockAll()
	defer tx.unlock()
	s := tx.store
	records := []record{s.keyspacesRecord(), {kind: flushAtRecord, Attributes: Attributes{Expires: s.flushAt.Load()}}, limitRecordOf(s.loggedLimit.Load())}
	for _, r := range records {
		b = r.appendTo(b)
	}
	return b
}
