// Package store holds the keys and values, out of the garbage collector's sight.
//
// A [Store] is 32 shards, each with a lock, an index and an arena. The arena
// keeps items of one size class packed in mapped memory; the index is a
// directory of small tables that split and merge one at a time. No operation
// on a key does work that grows with the number of keys.
//
// Any goroutine may call a Store. A [Tx] belongs to one goroutine at a time.
package store
