// Package orders is the protocol between netd's keeper and a forwarder.
//
// The keeper sends an [Order] over a socket pair, as package unixmsg sends it, and the forwarder answers
// each with a [Report]. After `duet upgrade` the two are of different releases, so a JSON name must not change
// unless [Version] does. The package has no state, and any goroutine may use it.
package orders
