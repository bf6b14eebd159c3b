// Package proxy passes requests on to upstream servers over HTTP/1.1. Bodies
// stream both ways, and a WebSocket becomes a tunnel. A [Pool] keeps the
// connections, and makes a handler for each group of upstreams.
//
// Any goroutine may call a Pool or a handler.
package proxy
