// Package sender is the outgoing half of a TCP connection. It holds the send queue and the
// peer's window, and decides what may be sent next and in segments of what size.
//
// Each connection has one [Sender]. What has already been sent is the business of its
// [recovery.Tracker]. A Sender builds no frame: the connection asks it what is due,
// stages that, and tells it so. It belongs to the goroutine that has the stack.
package sender
