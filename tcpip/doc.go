// Package tcpip is Ethernet, IPv4, IPv6, UDP and TCP, with ARP, neighbour
// discovery, ICMP, IGMP and MLD, as a pure state machine. It has no goroutine,
// lock, system call or clock. Most programs want package libos, which drives it.
//
// A turn of a [Stack] is:
//
//	s.Advance(now)   // tell the time; timers fire
//	s.Input(frames)  // run the protocols; watchers hear of readiness
//	...              // the application reads and writes
//	s.Output()       // stage what is due on the link
//
// TCP sends nothing until Output, so an acknowledgement rides on the answer.
// Calls never block: they return [ErrWouldBlock], and a [Watcher] says when to
// try again. Other errors are the [syscall.Errno] that Linux would give.
//
// A stack and all that it made belong to one goroutine at a time.
package tcpip
