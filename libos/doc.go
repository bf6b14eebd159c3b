// Package libos gives a program its own TCP/IP stack, behind the types of
// package net. A server changes one line:
//
//	ln, err := libos.Listen("tcp", ":8080")
//	...
//	http.Serve(ln, handler)
//
// and a client one:
//
//	client := &http.Client{Transport: &http.Transport{DialContext: libos.DialContext}}
//
// These functions use the default stack, which opens on first use as the
// environment says (see [Config]). [New] opens a stack of the caller's own.
//
// The stack dies with the process, and no kernel finishes its work. Call
// [Shutdown] before exiting, or data that was written and not yet acknowledged
// is lost.
//
// Loopback belongs to the kernel. A dial to a loopback address and a listener
// on one use kernel sockets, and a wildcard listener also accepts on the
// kernel's loopback if the port is free there. Networks other than TCP and UDP
// are passed to package net.
//
// Networks and addresses mean what they do in package net: a wildcard listener
// on "tcp" takes both families, and a dial to a name races its IPv6 and IPv4
// addresses (RFC 8305).
//
// Any goroutine may call any function or method.
package libos
