// Package recovery tracks the data that a TCP connection has sent, and works out
// from ACKs and timers which of it has arrived and which is lost.
//
// Each connection has one [Tracker]. It uses RACK-TLP (RFC 8985) and a SACK scoreboard if the
// peer has SACK, and NewReno (RFC 6582) otherwise. It owns the connection's round-trip estimator
// and congestion controller, and tells both of events. It deals only in sequence
// numbers: it never sees the data, and the caller sends what it says is due.
//
// An episode is one period of loss recovery. It begins with a loss or a timeout, and
// ends when all that had been sent by then is acknowledged.
//
// Everything here belongs to the goroutine that has the stack.
package recovery
