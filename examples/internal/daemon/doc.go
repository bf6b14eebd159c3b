// Package daemon holds the start-up and shutdown code that the example servers
// share. [Main] and [Parse] read the flags and report a failure in one line. A
// [Server] logs when it is ready, and on SIGTERM or SIGINT finishes its requests
// and then shuts the stack down. A [LameDuck] first asks keep-alive clients to leave.
//
// The package uses only Duet's public API. Go lets only the examples import it,
// so copy this folder along with an example that you want to change.
//
// Call it from main's goroutine.
package daemon
