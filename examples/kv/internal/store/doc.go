// Package store holds kv's keys and values in memory that Go's garbage collector does not scan.
//
// A [Store] has 16 databases and 32 shards. A key's hash chooses its shard, and
// each shard has one lock. For each database in use, a shard has a partition: an
// arena and an index. The arena packs items of one size class into mapped memory.
// The index is a directory of small hash tables that split and merge one at a
// time. So no operation on a key does work that grows with the number of keys.
//
// A [Tx] runs commands, and an [Entry] is a key that it has looked up. If the store
// has a [Journal], every change is appended to it as a record.
//
// A command takes all its shards' locks at once, in ascending order. Eviction
// takes its own lock first. Any goroutine may call a Store, but a Tx belongs to
// one goroutine at a time.
package store
