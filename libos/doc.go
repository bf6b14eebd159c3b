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
// What Write has accepted still arrives when the program exits, panics or is
// killed, and peers then get an end of file, as they would from the kernel. On
// the links tap:, xdp: and dpdk: a second process, duet-finisher, sees to that.
// It is the duet command if that is installed. Otherwise it is the program's own
// executable, in which main never runs but the initialisers of packages that do
// not import this one may. A container or a systemd service must be set up to
// let it outlive the program; docs/exiting.md says how. Nothing finishes the
// streams of a [Config.Device]. Call [Shutdown] to wait for delivery.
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
