// Package switcher moves a running stack between the network server and a
// direct link, with its connections open. Most programs want Stack.Switch in
// package libos, or `duet switch`.
//
// A [Switcher] makes before it breaks: it opens the new link while traffic
// flows on the old, receives on both, sends on the new, announces the address,
// and lets a direct link go once that has fallen silent. It is not on the path
// of any frame. The stack's loops serve both links' queues themselves, so a
// stack that can switch is as fast as one that cannot.
//
// If GOMAXPROCS is 1, it is 2 while a direct link is being opened or closed, so
// that the stack goes on running.
//
// [Decide] is the policy of mode auto, as a pure function.
//
// Any goroutine may call a Switcher.
package switcher
