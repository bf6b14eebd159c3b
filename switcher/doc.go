// Package switcher moves a running stack between netd and a direct link, with its connections open.
// Most programs want Stack.Switch in package libos, or the command `duet switch`.
//
// A [Switcher] opens the new link while traffic still flows on the old one, and has the [Stack] receive
// on both. It then makes the stack send on the new link and announce its addresses there. It closes a direct
// link once that has fallen silent. [Netd] leases the direct links, and brings netd's orders to switch.
//
// No frame passes through this package. The stack's loops serve the queues of both links themselves,
// so a stack that can switch is as fast as one that cannot.
//
// If GOMAXPROCS is 1, a Switcher sets it to 2 while it opens or closes a direct link, because that
// blocks a thread, and then sets it back. As after any call of [runtime.GOMAXPROCS], the runtime then
// no longer adjusts the value by itself; [runtime.SetDefaultGOMAXPROCS] turns that on again.
//
// Any goroutine may call a Switcher.
//
// This package is part of Duet's implementation. Its API may change in any release.
package switcher
