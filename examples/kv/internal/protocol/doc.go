// Package protocol defines what package server and the two wire protocols share.
//
// A [Session] is one connection's protocol state. A [Worker] holds the buffers
// that the connections of one event loop use in turn, and only that loop may call
// it or its sessions. Any goroutine may use the [Service], which all loops share.
package protocol
