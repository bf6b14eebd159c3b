// Package buffer holds the bytes that TCP has queued, within one memory budget.
//
// A stack has one [Pool]. Each connection has a [Ring] for what it has received and a
// [SendQueue] for what the application has written. Both take memory from the pool
// as they fill, and hold none while they are empty.
//
// Everything here belongs to the goroutine that has the stack.
package buffer
