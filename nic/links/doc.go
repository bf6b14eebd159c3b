// Package links turns the name of a link, such as "xdp:eth1", into a call on its driver. The table
// of drivers is in drivers.go. A [Name] is a plain value, which any goroutine may use.
//
// When a program ends, a finisher process keeps its link open to complete its TCP streams. The next
// process that opens the link is the successor, and opening makes the finisher give the link up.
// With [Name.Inherit] the successor also takes over the unfinished streams. [Name.Listen] is the
// finisher's side of that exchange. An [Inheritance] and a [Successor] are each for one goroutine
// at a time.
//
// This package is part of Duet's implementation. Its API may change in any release.
package links
