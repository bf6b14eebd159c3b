// Package rtt estimates a connection's round-trip time, and derives the
// retransmission timeout from it (RFC 6298).
//
// Each connection has one [Estimator], which belongs to the goroutine that has the stack.
package rtt
