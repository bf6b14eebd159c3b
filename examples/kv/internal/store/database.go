package store

import "slices"

// Databases is the number of separate sets of keys, as in Redis by default.
const Databases = 16

// A Database is the number by which clients name a set of keys. It is below Databases.
type Database uint8

// A keyspace is where the keys of one database are stored. Swap exchanges the
// keyspaces of two databases. Records name keyspaces and not databases, so a
// record means the same whether or not a snapshot already shows a later swap.
type keyspace uint8

// Select makes the Tx work on a database. A new Tx works on database 0. A key
// has the same lock in every database, so one command may use several.
func (tx *Tx) Select(db Database) { tx.db = db }

// keyspace returns that of the selected database. The caller holds a lock.
func (tx *Tx) keyspace() keyspace { return tx.store.keyspaces[tx.db%Databases] }

// FlushAll removes the keys of every database, and cancels FlushAt.
func (tx *Tx) FlushAll() {
	tx.LockAll()
	tx.store.flushAt.Store(0)
	for k := range keyspace(Databases) {
		tx.empty(k)
	}
	tx.logForAllKeys(record{kind: flushAllRecord})
}

// Flush removes the keys of the selected database. On database 0 it cancels FlushAt.
func (tx *Tx) Flush() {
	tx.LockAll()
	tx.empty(tx.keyspace())
	tx.logForAllKeys(record{kind: flushRecord, keyspace: tx.keyspace()})
	if tx.db == 0 && tx.store.flushAt.Load() != 0 {
		tx.FlushAt(0)
	}
}

func (tx *Tx) empty(k keyspace) {
	tx.work += shardCount * tableBytes
	if segments := tx.store.empty(k); len(segments) > 0 {
		go unmap(segments) // the kernel needs a while for gigabytes
	}
}

// FlushAt has Maintain remove the keys of database 0 at a time, in Unix milliseconds. A time of 0 cancels that.
func (tx *Tx) FlushAt(when int64) {
	tx.LockAll()
	tx.store.flushAt.Store(when)
	tx.log(record{kind: flushAtRecord, Attributes: Attributes{Expires: when}})
}

// Swap exchanges the contents of two databases.
func (tx *Tx) Swap(a, b Database) {
	tx.LockAll()
	keyspaces := &tx.store.keyspaces
	keyspaces[a], keyspaces[b] = keyspaces[b], keyspaces[a]
	tx.logForAllKeys(tx.store.keyspacesRecord())
}

func (s *Store) keyspacesRecord() record {
	r := record{kind: keyspacesRecord}
	for _, k := range s.keyspaces {
		r.value = append(r.value, byte(k))
	}
	return r
}

// parseKeyspaces accepts only a permutation, since any other table would hide a keyspace.
func parseKeyspaces(value []byte) (keyspaces [Databases]keyspace, _ error) {
	if len(value) != Databases {
		return keyspaces, errBadRecord
	}
	for db, k := range value {
		if k >= Databases || slices.Contains(value[:db], k) {
			return keyspaces, errBadRecord
		}
		keyspaces[db] = keyspace(k)
	}
	return keyspaces, nil
}
