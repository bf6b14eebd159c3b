// Package ringmem defines the memory layout of a pair of frame rings.
//
// The memory is two rings of equal size, one for each direction. A ring is a page of control words
// and then its data, a power of two in length. Indices count bytes and wrap at 2^32. The data is a
// run of records, each a descriptor and a frame, padded to Align. No record wraps: where one would,
// a descriptor of length Skip sends the reader back to the start. A producer may also do that sooner.
//
// The producer writes records and then stores Head; the consumer loads Head, reads them and then
// stores Tail. Go's atomics are sequentially consistent, which that and the Sleeping handshake both
// need on arm64.
//
// The package has no state of its own, so any goroutine may call it.
//
// This package is part of Duet's implementation. Its API may change in any release.
package ringmem
