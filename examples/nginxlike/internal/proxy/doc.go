// Package proxy passes requests on to upstream servers, over HTTP/1.1 or HTTP/2 without TLS. Bodies
// stream both ways, and a WebSocket becomes a tunnel. A [Pool] keeps the connections, and makes a
// handler for each group of upstreams. [Trusted] tells where a request came from, behind other proxies.
//
// One goroutine makes a Pool's handlers. After that, any goroutine may call the Pool or a handler.
package proxy
