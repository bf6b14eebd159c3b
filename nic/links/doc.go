// Package links turns the name of a link, such as "xdp:eth1", into a call on
// its driver. A [Name] is a plain value, which any goroutine may use.
//
// A link may be in the hands of a finisher, which ends the streams of a dead program.
// Opening the link has that finisher give it up. [Name.Inherit] also takes its streams,
// and [Name.Listen] is the finisher's side.
package links
