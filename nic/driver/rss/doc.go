// Package rss works out the queue that a device's receive-side scaling picks for a TCP connection.
// Any goroutine may use a [Table].
//
// This package is part of Duet's implementation. Its API may change in any release.
package rss
