// Package tcpip is Ethernet, IPv4, IPv6, UDP and TCP, with ARP, neighbour
// discovery, ICMP, IGMP and MLD, as a pure state machine. It has no goroutine,
// lock, system call or clock. Most programs want package libos, which drives it.
//
// This package is part of Duet's implementation. Its API may change in any release.
//
// A [Stack] makes [Listener], [Conn] and [UDPSocket] values. Its caller runs it in turns:
//
//	s.Advance(now)   // tell the time; timers fire
//	s.Input(frames)  // run the protocols; watchers hear of readiness
//	...              // the application reads and writes
//	s.Output()       // stage what is due on the link
//
// TCP sends little until Output, so an acknowledgement rides on the answer.
// Calls never block: they return [ErrWouldBlock], and a [Watcher] says when to
// try again. Other errors are the [syscall.Errno] that Linux would give.
//
// A stack and all that it made belong to one goroutine at a time. Only a [Blob] may be shared.
//
// # Parts
//
// This package has the sockets, TCP's state machine, and the code that joins the parts.
// Each part is a package under internal, which the others reach only through its methods:
//
//	ip          everything below TCP and UDP
//	sender      the send queue, the peer's window, and what to send next
//	recovery    what is in flight or lost: the SACK scoreboard, RACK-TLP, NewReno
//	congestion  the congestion window and pacing; a new algorithm goes here
//	rtt         the round-trip time and the retransmission timeout
//	receiver    reassembly, our window, and when to acknowledge
//	timestamp   the timestamp option
//	buffer      the memory of the queues, and its budget
//	record      what lets another process finish a connection after this one has ended
//	sibling     the passing of frames between stacks that share a link
//	clock       the time and the timers
//	segment     sequence numbers and received segments
//	drop        the counts of discarded frames
package tcpip
