// Package relay is the local link: kernel sockets whose bytes also cross Duet's TCP.
//
// A [Conn] is a kernel connection and a hop, which is a connection between two
// stacks in memory. Read reads from the kernel and takes those bytes across the
// hop. Write takes its bytes across the hop and gives what arrives to the kernel.
// Both do this on the caller's goroutine, and leave nothing queued in the
// stacks. So the kernel has every byte that Write has counted, still has every
// byte that the program has not read, and does with them what it always does
// when the program closes the connection or dies.
//
// A connection that has moved to shared memory (package shm) no longer uses its hop.
//
// The two stacks are a stack pair. A [Link] has several pairs, and spreads its
// connections among them so that they do not all share one lock.
//
// Any goroutine may call a [Link], its listeners and its connections.
package relay
