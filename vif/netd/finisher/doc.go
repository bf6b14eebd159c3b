// Package finisher is the process of netd that takes over the connections of dead programs.
// It sends what they had written and then closes the connections, as the kernel would.
//
// netd's keeper starts the process with [Command.Start], and its main function must call [Run].
// The process reads memory that the dead program wrote, so Run first confines it: it becomes that program's
// user, and a seccomp filter keeps it from opening anything. It then attaches to netd as a program does, and
// carries out the keeper's orders to adopt, reset or hand over streams. Package internal/finisher
// runs the streams themselves, as it does for a program on a direct link.
//
// Any goroutine may call Command.Start. The process starts with GOMAXPROCS=2 in its environment.
// Call Run once, in a process that does nothing else.
//
// This package is part of Duet's implementation. Its API may change in any release.
package finisher
