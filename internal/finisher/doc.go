// Package finisher does for a program that has ended what Linux does for its sockets:
// it sends what is queued and then a FIN, or a reset where data was unread.
//
// [Run] drives one stack on a link, with the streams (TCP connections) that the program
// recorded in its [connmem.Memory]. It uses the goroutine that calls it, and one that sleeps
// for each queue. Other goroutines reach the stack only through Config.Changes.
//
// Two kinds of process call Run: the one in package standby, for a direct link, and netd's.
package finisher
