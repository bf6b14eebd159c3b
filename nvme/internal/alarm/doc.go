// Package alarm sleeps in Go's netpoller until a descriptor is readable, or
// until another goroutine or a timer rings. It is package fdwait with a way to
// wake the sleeper, which a transport needs for timeouts and lost targets.
package alarm
