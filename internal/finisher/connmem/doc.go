// Package connmem is the shared memory in which TCP streams outlive their process.
//
// A [Memory] is a sparse, sealed memfd with a [Record] for each connection of one
// engine, and the rings of their send queues. Blobs lie in a second one, which
// serves the whole process. Each loop writes through an [Arena] of its own. Whoever
// holds the descriptors can [Read] the streams once the writer has stopped or died.
//
// The writer may be killed at any instruction, so bytes are stored before the
// word that makes them count. The death of a process completes all its stores, on
// any processor. Only the compiler could reorder them, and it cannot move a store
// across a call that it does not inline.
//
// The reader maps nothing. It takes each byte once, with pread, into private
// memory, so what it has checked cannot change, and a hole costs no page.
//
// An Arena or a Stream belongs to one goroutine at a time. Any goroutine may call everything else.
package connmem
