// Package server runs a configuration. A [Server] listens, speaks HTTP/1.1, TLS
// and HTTP/2, and routes each request to a static site or a proxy.
//
// [Server.Apply] opens the roots and loads the certificates of a configuration.
// The result never changes. A reload replaces it as a whole while the listeners
// stay open, and each request uses the one that is current when it arrives.
//
// fasthttp parses HTTP/1.1 headers, but the connection loop is this package's
// own. fasthttp's server fixes its limits at the start, cannot read a body while
// it writes a response, and does not notice a client that has gone.
//
// Any goroutine may call a Server.
package server
