// Package resp implements Redis's protocol, versions 2 and 3, with the replies
// and errors of Redis 7.0.
//
// [NewSession] returns one connection's state, which only that connection's event
// loop may call. To add a command, add a line to the table in commands.go.
package resp
