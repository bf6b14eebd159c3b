// Package addressing gets a stack its addresses and keeps them. A program's engine and
// netd's keeper both drive the one [Machine], which merges what the user gave with a
// DHCP lease and with what routers advertise, checks addresses for duplicates, and
// publishes the outcome as a [State].
//
// A Machine has no socket, goroutine or clock. Its [Driver] lends it the tcpip stacks,
// calls [Machine.Step] with the time, and serialises the calls under a lock of its own.
// The methods that say so may be called from any goroutine without that lock.
//
// The packages beneath this one hold the parts: netconf has the types and the parsers of
// settings, dhcp the DHCP client, arpprobe the check of an IPv4 address, and hostnet the
// sharing of the host kernel's own addresses.
package addressing
