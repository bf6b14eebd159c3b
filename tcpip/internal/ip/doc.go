// Package ip is everything below TCP and UDP: Ethernet, IPv4 and IPv6, with ARP, neighbour
// discovery, router advertisements, ICMP, IGMP, MLD, fragments and path MTUs.
//
// A stack has one [Layer]. For each frame the stack calls [Layer.Input], which deals with
// it or returns it as a [Packet] for TCP or UDP. To send, those find a [Path] with
// [Layer.Route], and ask [Layer.Stage] for room behind finished headers. So the layer calls
// upwards only for rare events: an ICMP error, a change of addresses, or a neighbour's answer.
//
// The layer's state is divided among its parts: the [Link], the [Addresses], the [Neighbours], the
// multicast [Groups], and the addresses of [Adopted] connections. Its [Role] says which
// of their duties are this stack's, and which the network server's or the kernel's.
//
// Everything here belongs to the goroutine that has the stack.
package ip
