// Package server puts a configuration to work: it listens, speaks HTTP/1.1, TLS
// and HTTP/2, and routes each request to a site or a proxy.
//
// A configuration is built into a plan, which never changes. A reload swaps the
// plan under the listeners, and each request uses the one that it finds.
//
// HTTP/1.1 headers are parsed by fasthttp, under a connection loop of our own.
// fasthttp's server fixes its limits at the start, and can neither read a body
// while it writes a response nor notice a client that has gone.
//
// Any goroutine may call a [Server].
package server
