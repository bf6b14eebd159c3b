// Package record keeps a connection's record in shared memory up to date, so
// that another process can finish the connection once this one has ended.
// Package connmem defines the record and its memory.
//
// A record lasts from the first SYN until TIME-WAIT. It may lag in what the peer has
// acknowledged. It never lags in what the application was told is written, nor in what
// the peer was told has arrived. The process may be killed at any instruction, so each
// method says what it must come before or after.
//
// Each connection has one [Writer], which belongs to the goroutine that has the stack.
package record
