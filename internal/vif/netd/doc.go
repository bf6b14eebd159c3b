// Package netd is the network server, which shares one link and its addresses
// among programs that each have their own stack. It holds no TCP state, which
// is why it can die. It needs Linux.
//
// It is two kinds of process. [Run] is the keeper, which admits applications,
// owns the portmap, keeps the addresses and groups, and holds the rings and the
// link open. It starts its own program again as a forwarder, which must then call
// [Forward]. One forwarder moves frames while a spare waits to replace it.
//
// [QueryStatus] and [Upgrade] talk to a running keeper.
package netd
