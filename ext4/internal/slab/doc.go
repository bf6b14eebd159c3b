// Package slab is a bounded cache of short byte strings, in memory that lies
// outside Go's heap. Its one type is Table, which any goroutine may call.
//
// Read takes no lock. Each slot has a sequence number that is odd while the slot
// changes, and a reader that sees it change reports a miss. So Read may miss a
// value that is there, but never returns a mixture of two. All other methods
// lock one shard of the table at a time, and are exact.
//
// Eviction follows S3-FIFO (Yang and others, SOSP 2023), so that values which
// are read only once cannot push out those that are read often (evict.go).
package slab
