package tcpip

import "container/list"

// overload is what a stack keeps to cope with very many connections.
type overload struct {
	halfOpen int       // of all listeners
	orphans  list.List // of *Conn, the oldest first
	draining bool
	recent   *recentConns // nil until the table is large
	last     *Conn        // stands in for recent until then
}
