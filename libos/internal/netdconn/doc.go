// Package netdconn lets a connection between two programs of one netd use shared memory, as one on loopback does.
//
// A [Conn] is a stream of package shm whose carrier is a connection of the engine's. netd knows which program
// has each port, so it is netd that gives the two ends their memory. Any goroutine may call a Conn or a [Netd].
package netdconn
