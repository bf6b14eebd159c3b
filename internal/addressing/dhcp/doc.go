// Package dhcp is a DHCPv4 client (RFC 2131) as a state machine: a [Client] is
// handed the time and the datagrams that arrive, and hands back those to send
// and a [Lease]. It has no socket, goroutine or clock. One goroutine may call it.
package dhcp
