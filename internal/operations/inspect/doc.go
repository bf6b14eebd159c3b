// Package inspect is the control socket of a stack, from both ends: a [Server]
// answers for a [Subject], and [Find] returns a [Target] to ask for each.
//
// A caller sends one message and reads messages until the last. Each end asks
// the kernel who the other is, and neither trusts what the other sends: root
// asks programs that any user wrote.
package inspect
