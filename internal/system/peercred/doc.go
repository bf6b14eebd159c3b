// Package peercred asks the kernel which user is at the other end of a Unix
// socket. Any goroutine may call it.
package peercred
