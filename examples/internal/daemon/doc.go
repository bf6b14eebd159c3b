// Package daemon is the life of an example server: it reads the flags, says
// when it is ready, reports a failure in one line, and on SIGTERM or SIGINT
// stops the [Server] and then the stack. Call it from main's goroutine.
package daemon
