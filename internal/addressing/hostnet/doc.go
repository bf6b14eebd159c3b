// Package hostnet lets a stack use the addresses of the host's kernel, port by port.
//
// A [Follower] reports an interface's addresses, routes and neighbours as they change, and
// says which destinations the kernel would reach through that interface. [Ports] reserves
// ports in the kernel, so that its other users cannot bind them. A [Share] joins the two
// with a link that diverts those ports; a program and netd each use one.
//
// Any goroutine may call these types. They work only on Linux.
package hostnet
