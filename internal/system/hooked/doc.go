// Package hooked holds what the handlers of system calls share in a program that `duet go` has built:
// the descriptor [Table], the description of a [Call], and the way from a handler to the kernel.
// The handlers are in libos/sockets and ext4/files. Any goroutine may call any function.
//
// A caller's buffers may lie on its goroutine's stack, although the compiler cannot see that here. A stack
// may move, so no pointer to such a buffer may be stored in the heap. A [Scratch] takes its place if need be.
package hooked
