// Package timestamp is TCP's timestamp option (RFC 7323): the clock that a
// connection shows its peer, the value that it echoes, and the PAWS test.
//
// Each connection has one [State], which belongs to the goroutine that has the stack.
package timestamp
