// Package followed lets the kernel's loopback connections use shared memory in a program that `duet go` has built.
//
// Such a connection keeps its kernel descriptor, and package net waits for it in Go's netpoller as usual. The hook in
// package syscall sends its reads and writes to [Syscall], which passes them through a stream of package shm.
// A call that would let bytes go round that stream, such as dup or epoll_ctl, first leaves the connection to the kernel for good.
//
// Any goroutine may call any function.
package followed
