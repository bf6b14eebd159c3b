// Package ring lays out the memory of one connection: a byte ring for each direction, between two processes that do not trust each other.
//
// A ring only ever carries parts of a stream. The other parts go through the
// connection itself, which is the ring's carrier. The [Reader] opens the ring while it is
// polling, and either end may seal it again. The [Writer] uses it only while it
// is open. One word holds both that state and the writer's position, so a write
// either lands before the seal or is refused. Bytes are stored before the word
// that covers them, so a kill at any instruction leaves a valid ring.
//
// Two rules keep the stream in order. A ring is opened only when it is empty. And
// the writer publishes how many bytes it has given to the carrier only while no
// byte in the ring precedes them. So the bytes that the published count covers come first, then
// those in the ring, and then, once it is sealed, the rest of the carrier's.
//
// Each end keeps its own position in private memory, and reads the other's through
// package fetchcache. A Reader, a Writer and a [Watcher] each belong to one goroutine at a time.
package ring
