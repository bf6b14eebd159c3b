// Package alarm sleeps in Go's netpoller until a descriptor is readable, or
// until another goroutine rings. It is package fdwait with a way to
// wake the sleeper, for work that does not come through the descriptor.
package alarm
