// Package vif is a program's virtual interface to netd, the network server. Most programs
// want package libos with DUET_LINK=shared, which uses it.
//
// A [Client] attaches through netd's Unix socket, and gets a pair of rings in sealed shared memory
// for each queue. The rings form a [nic.Link] that has every offload, whatever netd's own link
// has. The client asks for ports over the same socket. The package carries frames and never looks
// into them, so it imports neither the TCP/IP stack nor any driver.
//
// A client does not notice when netd's forwarder process dies. When the keeper process dies, the link
// fails, and [Client.Open] then attaches to the next keeper and claims the same ports.
// [Client.Follow] reports changes of addresses and routes.
//
// After [Client.RegisterMemory], netd finishes the program's streams if the program dies. The finisher
// process that does so has rings too, which it gets from a [FinisherSession].
//
// Any goroutine may call a Client.
//
// This package is part of Duet's implementation. Its API may change in any release.
package vif
