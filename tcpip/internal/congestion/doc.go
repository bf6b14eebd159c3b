// Package congestion decides how much a TCP connection may have in the network, and how fast it may send that.
//
// Each connection has one [Controller]. Package recovery tells it of events through
// its On methods, and the sender asks it for the window and the pace. It reads no
// other state of the connection, and belongs to the goroutine that has the stack.
//
// The Controller combines four mechanisms, each in a file of its own: HyStart++ ends slow
// start, CUBIC grows and reduces the window after that, [PRR] spreads a reduction over
// a round trip, and pacing spreads a window over one.
//
// # Adding an algorithm
//
// An algorithm that differs from CUBIC only in how it grows and reduces the window, such as Reno,
// is a type with the methods of cubic in cubic.go. The Controller calls them on its field
// avoidance. One that also replaces slow start or pacing, such as BBR, goes behind the
// Controller's own methods. In both cases choose by a switch on a field, not through an interface,
// so that an ACK costs no indirect call. Every connection holds a Controller, so keep any
// large state behind a pointer.
package congestion
