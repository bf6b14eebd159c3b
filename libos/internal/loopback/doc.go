// Package loopback opens the kernel sockets through which a wildcard socket of
// a Duet stack also serves the host's loopback addresses, 127.0.0.0/8 and ::1.
//
// A [Port] binds those sockets, and decides what to do when another program
// has the port already. A [UDPConn] is one of its UDP sockets. A [Conn] is a TCP
// connection within the machine, which can move to shared memory. Any goroutine may call them.
package loopback
