// Package engine drives tcpip stacks over a link, and gives their sockets the
// behaviour of package net's.
//
// An [Engine] is one link and a fixed number of loops. A [Loop] is one stack,
// its share of the link's queues, the lock that guards both, and a goroutine.
// A socket belongs to one loop. Any goroutine may call any method.
package engine
