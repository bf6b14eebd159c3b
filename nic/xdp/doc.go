// Package xdp is a [nic.Link] on AF_XDP sockets, one for each receive queue of
// a Linux interface. An XDP program hands them the packets, ARP and neighbour
// solicitations for the stack's addresses, up to 4096 of them, or with PortsOnly
// just some ports. The host keeps all else, and the first queue gets copies of
// the multicasts and broadcasts that the [nic.Filter] names. The program is
// attached through a descriptor, so it goes with the last process that has that.
//
// The program runs in the driver where the driver supports XDP, and in the
// kernel's generic hook where not. Frames move without a copy where the driver
// supports that. The link's String method says which it got.
//
// AF_XDP has no segmentation offload. On a veth, as in a container, the link
// offers it all the same, by sending super-frames through a packet socket.
//
// It needs Linux 5.9. It needs 6.6 for an MTU above 1774, and for a software
// device without native XDP, such as a bridge or a macvlan.
//
// It needs CAP_NET_ADMIN, CAP_NET_RAW and CAP_BPF, and before Linux 6.6 also
// CAP_PERFMON. Each queue locks 6 MiB, or 12 MiB above that MTU. Without
// CAP_IPC_LOCK the queues shrink, to as little as a sixteenth, to fit in half
// of RLIMIT_MEMLOCK.
//
// [Hold] needs Linux 6.4, and [Resume] no privilege. The program of a held link
// goes when the holder closes it, or when holder and runner are both dead.
//
// The rules for goroutines are those of package nic.
package xdp
