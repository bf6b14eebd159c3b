// Package testnet builds private networks for tests and benchmarks: a
// [Namespace], the [Device]s in it, and a [Veth] rig that joins a client's
// namespace to a server's. Package testrig ties them to a test's lifetime.
//
// Namespaces have no name in the file system, so the kernel removes them and
// their devices when the process ends, however it ends.
//
// It needs Linux and root. Any goroutine may call it, but a namespace belongs
// to a thread: see [Namespace.Do].
package testnet
