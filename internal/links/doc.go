// Package links turns the name of a link, such as "xdp:eth1", into a call on
// its driver. A [Name] is a plain value, which any goroutine may use.
package links
