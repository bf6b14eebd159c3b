// Package server is the gnet handler that connects clients to a protocol.
//
// A [Handler] serves one port, and the [Server] is what the ports share. The
// handler runs the requests that have arrived as a batch, and sends their replies
// in one write. It holds replies back until the log has made their content
// durable, and it keeps each client and all clients together within the [Limits].
//
// gnet's event loops call a Handler. Any goroutine may call a Server.
package server
