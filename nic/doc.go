// Package nic is the interface between a TCP/IP stack and whatever moves its
// Ethernet frames. Duet opens its own drivers by name; implement [Link] to give
// a stack another, as libos.Config.Device.
//
// A link has one or more queues, each a receive and a transmit ring. A [Queue]
// has one user at a time, which may be a different goroutine on a different
// thread from call to call. Only [Queue.Wait] blocks, and only it may run
// beside the queue's other methods. Different queues are independent.
//
// Frames stay in the link's memory: the user reads received frames in place
// and builds outgoing ones in place.
package nic
