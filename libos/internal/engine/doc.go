// Package engine drives tcpip stacks over a link, and makes their sockets behave as those of package net do.
//
// An [Engine] is one link and a fixed number of loops. A [Loop] is one tcpip stack, its share of the link's queues,
// the lock that guards both, and the goroutine that drives them. A socket belongs to one loop for life. Any goroutine
// may call any exported method.
//
// The link that [Config.Open] returns is the primary link. A program on the network server can also be given a
// secondary link, and can move its traffic between the two (secondarylink.go).
//
// # Turns
//
// A loop works in turns (loop.go). In each it receives frames and gives them to the stack, lets the program answer, and
// transmits once. The program answers in one of two ways. A goroutine that is blocked in Read or Write is woken
// (waitqueue.go). A [Task], such as a gnet handler, is called on the loop's own goroutine (task.go). Package schedule
// decides what the loop does between turns.
//
// # Who may take a turn
//
// Whoever holds a loop's lock may drive its stack and its queues. That is usually the loop's goroutine, but Go may leave
// that goroutine waiting for a processor, so these do it too (overdue.go):
//
//   - A goroutine that has given the stack something to send transmits it, if the loop is asleep or has not transmitted
//     lately. If the loop has not received lately either, the goroutine receives first.
//   - A goroutine in a bulk transfer takes whole turns where it would have blocked, while processors are contended.
//   - A timer takes turns while a task blocks the loop's goroutine.
//   - The goroutine that changes links, and the one that shuts the engine down, flush and drain the queues.
//
// Only the loop's own goroutine runs tasks and pollers, and it never holds the lock while it does.
//
// # Lock order
//
// A goroutine takes locks in this order, and may skip any:
//
//  1. One of the engine's own: [Engine]'s mu, or that of its port claims, its addressing or its device counters.
//  2. A loop's mu. Only a change of link holds several, and takes them in the order of [Engine.Loops].
//  3. One of those that loops share: a [Listener]'s mu, a mailbox's, a shard of the connection directory's, that of the
//     multicast counts, or that of a queue on which several loops send. No other lock is taken under one of these.
//
// The stack calls its watchers and receivers with the loop's lock held, so they must not block or call the engine.
package engine
