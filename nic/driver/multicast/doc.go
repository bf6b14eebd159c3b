// Package multicast works out which multicast addresses a device must accept for a stack. [Implied]
// lists the groups that follow from a filter, and [MACs] turns groups into hardware addresses. Any
// goroutine may call them.
//
// This package is part of Duet's implementation. Its API may change in any release.
package multicast
