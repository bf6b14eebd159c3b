// Package portmap is the table that says which programs hold each port of netd's shared addresses.
//
// A [Map] lies in shared memory, so it outlives any forwarder. The keeper writes it, and forwarders map
// it read-only. For each port it has the [Holders], which is a short list of programs, each named by its [Slot].
// Every entry is one atomic word, so any goroutine may read the map while one writes it.
package portmap
