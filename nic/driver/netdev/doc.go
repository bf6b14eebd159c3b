// Package netdev asks Linux about a network interface. A [Probe] says whether the interface is up,
// and its [Watcher] reports each change of the interface's settings. They need no privilege, and
// any goroutine may use them, in any network namespace. [Counters] reads
// the interface's statistics for one goroutine at a time, and [MAC] derives a hardware address for
// a link that has none.
//
// This package is part of Duet's implementation. Its API may change in any release.
package netdev
