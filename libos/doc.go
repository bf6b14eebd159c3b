// Package libos gives a program its own TCP/IP stack, behind the types of
// package net. A server changes one line:
//
//	ln, err := libos.Listen("tcp", ":8080")
//	...
//	http.Serve(ln, handler)
//
// A client changes one too:
//
//	client := &http.Client{Transport: &http.Transport{DialContext: libos.DialContext}}
//
// These functions use the default stack, which opens on first use with the
// settings in the environment. The most important is DUET_LINK, which chooses the
// link: the device or server that carries the stack's Ethernet frames. [Config]
// lists the settings, and [NewContext] opens a [Stack] of the caller's own.
//
// Networks and addresses mean what they do in package net. A wildcard listener
// on "tcp" takes both families, and a dial to a name races its IPv6 and IPv4
// addresses (RFC 8305). Networks other than TCP and UDP are passed to package net.
//
// Any goroutine may call any function or method.
//
// # Loopback
//
// A dial to a loopback address and a listener on one use kernel sockets. If both
// ends are Duet programs, the bytes of a busy TCP connection go through shared
// memory in place of the kernel, on every link but kernel. A wildcard listener or UDP socket also serves
// 127.0.0.0/8 and ::1, through kernel sockets on the same port. If another user
// has that port on loopback, listening fails with EADDRINUSE. If the program's
// own user, root or another Duet stack has it, Duet listens on the link and logs a warning.
//
// # When the program ends
//
// What Write has accepted still arrives when the program exits, panics or is
// killed, and peers then get an end of file, as they would from the kernel. On
// the links tap:, xdp: and dpdk: a second process, duet-finisher, sends it.
// That process runs the duet command if it is installed. Otherwise it runs the
// program's own executable, in which main never starts, although the initialisers
// of packages that do not import this one may. A container or a systemd service
// must be set up to let it outlive the program; docs/exiting.md says how.
//
// No process finishes the connections of a [Config.Device]. Call [Shutdown] or
// [Stack.Shutdown] to wait until everything has been delivered.
//
// # GOMAXPROCS
//
// Duet changes GOMAXPROCS in one case. On the link shared:dedicated it raises
// a value of 1 to 2 while the stack changes links; see [Stack.Switch].
package libos
