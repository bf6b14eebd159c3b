// Package receiver is the incoming half of a TCP connection. It puts segments in order, holds
// their data until the application reads it, sizes the window, and decides when an ACK is due and what it reports.
//
// Each connection has one [Receiver]. It sends nothing itself: its methods tell
// the connection what to send. It belongs to the goroutine that has the stack.
package receiver
