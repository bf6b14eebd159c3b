// Package hooks lists the changes that `duet go` makes to Go's standard library.
//
// The changes are thin. Each one tests whether a call concerns Duet, and if so passes it to a
// function variable, which package preload sets. The files that declare those variables are in
// the folder inject. Any change here makes every user's next build compile the standard library again.
//
//	syscall        a system call on one of Duet's descriptors goes to a handler, as does one on a path if a
//	               volume is mounted; a child process is kept from the volumes' paths
//	internal/poll  reads, writes, waiting and deadlines go to Duet in place of the netpoller
//	net            a new socket may be Duet's; so may the resolver's servers and an interface
//	runtime        volumes close and the network stack drains before a normal exit, and runtime.Stack leaves Duet's goroutines out
//
// Duet's descriptors are the numbers from 2^30 to 2^31-1, which the kernel does not hand out in practice.
// The lower half is for sockets, and the upper half for files.
//
// This package is part of Duet's implementation. Its API may change in any release.
package hooks
