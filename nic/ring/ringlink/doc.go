// Package ringlink is a link made of two lock-free rings in memory, one each way. [Pair] joins two
// stacks in one process. [NewQueue] makes one end in memory that the caller supplies, which may be
// shared with another process.
//
// Frames cross as they are: checksums stay unfinished and super-frames uncut. An end trusts the
// other not to change a frame while it is being read.
//
// The rules for goroutines are those of package nic.
//
// This package is part of Duet's implementation. Its API may change in any release.
package ringlink
