// Package xdp is a [nic.Link] that shares a Linux interface with the host. A BPF program, the classifier,
// hands the link the packets, ARP and neighbour solicitations for the stack's addresses,
// up to 4096 of them, or with PortsOnly just some ports. The host keeps all else, and both get
// the multicasts and broadcasts that the [nic.Filter] names. The classifier is
// attached through descriptors, so it goes with the last process that has those.
//
// # Hooks
//
// Open tries the hooks that suit the device (hookchoice_linux.go), and the link's String method says which it got and why.
//
//   - On the native and generic hooks, the classifier is an XDP program, and each receive queue has an
//     AF_XDP socket (receive_linux.go). Frames move without a copy where the driver supports that.
//   - On the tc hook, the classifier is the filter of packet sockets (socketfilter_linux.go, packetreader_linux.go), and
//     a tc program drops what they have taken (ingress_linux.go). This works on any device, sees VLAN
//     tags that were stripped, and receives super-frames with one copy, where generic XDP makes three.
//
// Frames leave through the AF_XDP sockets, which have no offloads, or through packet sockets (bulk_linux.go, packetsender_linux.go).
//
// The link follows its interface's hardware address, carrier and MTU. If the MTU outgrows its
// buffers, or XDP gets frames on a new queue, it fails with [driver.ErrReconfigured].
//
// # Needs
//
// It needs Linux 5.9, and CAP_NET_ADMIN, CAP_NET_RAW and CAP_BPF; before Linux 6.6 also CAP_PERFMON. Each
// queue locks up to 12 MiB. Without CAP_IPC_LOCK the queues shrink, to as little
// as a sixteenth, to fit in half of RLIMIT_MEMLOCK.
//
// [Hold] needs Linux 6.4, and [Resume] no privilege. The program of a held link goes when the
// holder closes it, or when holder and runner are both dead.
//
// The rules for goroutines are those of package nic.
//
// # The host's firewall
//
// With PortsOnly the addresses are the host's, so its firewall must judge each flow. Every hook comes
// before netfilter, so the link sends the first packet of a flow through the kernel.
//
//  1. The classifier (byport_linux.go) passes a packet of an unknown flow to the kernel, and records a sighting of it.
//  2. If the rules accept the packet, a socket lookup program steers it to a sink socket, whose filter
//     copies it to a ring and drops it (capture_linux.go, captureprograms_linux.go).
//  3. Receive delivers the packet (firewall_linux.go). If it still matches its sighting, no rule has translated it,
//     and the flow is admitted in a table that the classifier reads (flowtable_linux.go).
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
