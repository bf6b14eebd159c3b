// Package operator is the client through which the commands `duet status`, `duet upgrade` and
// `duet switch` talk to a running netd.
//
// [QueryStatus], [Upgrade] and [Switch] each make a connection of their own, so any goroutine may call them.
//
// This package is part of Duet's implementation. Its API may change in any release.
package operator
