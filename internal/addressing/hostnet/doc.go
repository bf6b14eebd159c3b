// Package hostnet is the kernel's side of an address that a stack borrows from
// the host. A [Follower] reports an interface's addresses, routes and
// neighbours as they change, and [Ports] keeps the stack's ports from the
// kernel's other users.
//
// Any goroutine may call either. Both work only on Linux.
package hostnet
