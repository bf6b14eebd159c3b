// Package netd is the network server, which shares one link and its addresses
// among programs that each have their own stack. It holds no TCP state, which
// is why it can die. It needs Linux.
//
// It is three kinds of process. [Run] is the keeper, which admits applications,
// owns the portmap, keeps the addresses and groups, and holds the rings and the
// link open. It starts its own program again as a forwarder, which must then call
// [Forward]. One forwarder moves frames while a spare waits to replace it.
// When an application dies, the keeper starts its program once more, to call [Finish]:
// that is a tenant which sends what the application's streams still owed.
//
// [QueryStatus] and [Upgrade] talk to a running keeper.
package netd
