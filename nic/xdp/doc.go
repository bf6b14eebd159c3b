// Package xdp is a [nic.Link] on AF_XDP sockets, one for each receive queue of a Linux interface.
// An XDP program hands them the packets, ARP and neighbour solicitations for the stack's addresses,
// up to 4096 of them, or with PortsOnly just some ports. The host keeps all else, and the first
// queue gets copies of the multicasts and broadcasts that the [nic.Filter] names. The program is
// attached through a descriptor, so it goes with the last process that has that.
//
// The program runs in the driver where the driver supports XDP, and in the kernel's generic hook
// where not. Frames move without a copy where the driver supports that. The link's String method
// says which it got.
//
// AF_XDP has no segmentation offload. On a veth, as in a container, the link offers it all the
// same, by sending super-frames through a packet socket.
//
// It needs Linux 5.9. It needs 6.6 for an MTU above 1774, and for a software device without native
// XDP, such as a bridge or a macvlan.
//
// It needs CAP_NET_ADMIN, CAP_NET_RAW and CAP_BPF, and before Linux 6.6 also CAP_PERFMON. Each
// queue locks 6 MiB, or 12 MiB above that MTU. Without CAP_IPC_LOCK the queues shrink, to as little
// as a sixteenth, to fit in half of RLIMIT_MEMLOCK.
//
// [Hold] needs Linux 6.4, and [Resume] no privilege. The program of a held link goes when the
// holder closes it, or when holder and runner are both dead.
//
// The rules for goroutines are those of package nic.
//
// # The host's firewall
//
// With PortsOnly the addresses are the host's, so its firewall must judge each flow. XDP comes
// before netfilter, so the link sends the first packet of a flow through the kernel.
//
//  1. The XDP program (byport_linux.go) passes a packet of an unknown flow to the kernel, and records a sighting of it.
//  2. If the rules accept the packet, a socket lookup program steers it to a sink socket, whose filter
//     copies it to a ring and drops it (capture_linux.go, captureprograms_linux.go).
//  3. Receive delivers the packet (firewall_linux.go). If it still matches its sighting, no rule has translated it,
//     and the flow is admitted in a table that the XDP program reads (flowtable_linux.go).
//  4. Conntrack will see no more of an admitted TCP flow, so its entry is deleted (conntrack_linux.go).
//
// In the other direction, Stage and Flush take back the frames that the rules must see
// (outbound_linux.go), and send them on raw sockets (kernelsender_linux.go). A dial is admitted
// when its SYN-ACK completes step 3, if its SYN left by the link to the next hop that the stack chose.
// A flow that the kernel translates or sends another way is never admitted. It is called routed, and
// all of its packets take these paths. The raw sockets are made with the ids of the frames' owner
// (rawsockets_linux.go), and a packet that they would route wrongly is refused (portrules_linux.go).
//
// The table of verdicts is only a cache, and the stack's connections are the authority on TCP. A
// segment of an unknown flow goes to the stack with the source address [wire.Unadmitted]. If the
// stack answers with a reset, the link discards that reset and gives the flow to the kernel.
//
// This package is part of Duet's implementation. Its API may change in any release.
package xdp
