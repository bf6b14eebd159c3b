// Package memcache implements memcached's text protocol, with the meta commands,
// and its binary protocol. The replies follow memcached 1.6. It works on database 0.
//
// [NewSession] returns one connection's state, which only that connection's event
// loop may call. The three dialects share the operations in operations.go.
package memcache
