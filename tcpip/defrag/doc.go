// Package defrag puts IPv4 and IPv6 fragments together (RFC 791 section 3.2; RFC 8200 section 4.5).
//
// A [Table] holds the packets that are not yet whole, within bounds on memory and time.
// It belongs to one goroutine at a time.
//
// This package is part of Duet's implementation. Its API may change in any release.
package defrag
