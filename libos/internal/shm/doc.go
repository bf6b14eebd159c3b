// Package shm moves the bytes of a busy TCP connection between two Duet programs on one machine through shared memory.
//
// The connection itself, the [Carrier], stays open throughout. It decides who may
// connect, gives the addresses and the errors, and reports the end of the stream
// and the death of the peer. A [Stream] stands in for its read and write calls:
//
//  1. At first it only counts bytes, so a short or a quiet connection costs what it always did.
//  2. Once it is busy it looks for its peer, and the two map one piece of memory (package pairing).
//  3. A reader that expects more soon opens its ring (package ring) and polls it. The writer then uses the ring.
//  4. A reader that has polled in vain seals the ring, and sleeps on the carrier. The next bytes go
//     there and so wake it. A writer that has waited in vain for room does the same.
//
// So nobody ever sleeps on the memory, and it needs no doorbell. One goroutine, the poller, polls
// for all the streams that wait. Another, the sweeper, seals the rings that nobody
// is using and frees their pages. Neither runs while no ring is in use.
//
// A [Group] lists the streams of one stack, for `duet ss` and `duet capture`.
//
// A Stream has one reader and one writer at a time, and any goroutine may call its other methods.
// Locks are taken in this order: a stream's receiver, its sender, and then the poller's, the sweeper's or a group's.
package shm
