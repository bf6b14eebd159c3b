package tcpip

import "container/list"

// overload is what a stack keeps to hold the connections that no user owns within bounds.
type overload struct {
	halfOpen int       // of all listeners
	orphans  list.List // of *Conn, the oldest first
	draining bool
}
