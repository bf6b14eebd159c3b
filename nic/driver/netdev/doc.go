// Package netdev asks Linux whether an interface is up. A Probe needs no
// privilege, and any goroutine may use it, in any network namespace.
package netdev
