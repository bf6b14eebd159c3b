// Package clock keeps a stack's time and its timers. It never reads a real clock:
// the stack's caller says what time it is.
//
// A [Clock] holds the current [Instant] and a timing wheel of [Timer] values.
// Everything here belongs to the goroutine that has the stack.
package clock
