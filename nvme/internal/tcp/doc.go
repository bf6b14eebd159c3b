// Package tcp is the initiator side of NVMe/TCP, which NVMe calls the host.
// It runs over any net.Conn. Any goroutine may call the driver that Open
// returns, and its queues follow the rules of [block.Queue].
//
// A stream is the protocol of one connection, as a state machine that takes
// and gives bytes; a connection runs it with a reading and a writing goroutine.
// An association is one controller on the target: an admin connection and one
// for each queue. Any failure ends the whole association. Queues outlive it,
// and the driver makes the next one in four steps:
//
//  1. wait until the old controller can no longer write (fence.go);
//  2. connect, and check that the namespace is the same (identify.go);
//  3. write again what was acknowledged but not flushed (replay.go);
//  4. send the open commands again (queue.go).
//
// Names in comments are those of the NVMe base and TCP transport specifications.
package tcp
