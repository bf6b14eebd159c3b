// Package vif is an application's end of the network server. Most programs
// want package libos with DUET_LINK=shared, which uses it.
//
// A [Client] attaches over netd's Unix socket and is handed a pair of rings in
// sealed shared memory for each queue. They make a [nic.Link] with every
// offload, whatever netd's own link has. Ports are asked for over the socket.
//
// The death of netd's forwarder is not seen here. The death of its keeper
// fails the link; [Client.Open] then attaches to the next keeper and claims
// the same ports. [Client.Follow] hears of new addresses and routes.
//
// After [Client.Entrust], netd finishes the application's streams if it dies. The
// process that does so has rings too, which it gets from [AcceptKeeper].
//
// Any goroutine may call a Client.
package vif
