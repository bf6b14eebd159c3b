// Package inspect implements both ends of a stack's control socket, which serves `duet status`,
// `duet ss` and `duet capture`. In a program, a [Server] answers for a [Subject]. In the command,
// [Find] and [Choose] return a [Target] for each stack, which can then be asked.
//
// A caller sends one message, and reads messages until the last. Each end asks the kernel who the
// other is. Neither trusts what the other sends, because root inspects programs that any user wrote.
//
// Any goroutine may call a Server or a Target.
package inspect
