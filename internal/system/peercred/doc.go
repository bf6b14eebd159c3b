// Package peercred asks the kernel which process and user are at the other end of a Unix socket.
// Any goroutine may call it.
package peercred
