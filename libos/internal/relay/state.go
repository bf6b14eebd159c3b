package relay

import "syscall"

// closedState is the state of a connection that has been reset, or has ended.
const closedState = "CLOSED"

// A socketState is what the kernel says of a TCP socket, in the terms of inspect.Socket.
type socketState struct {
	state                   string // empty if the kernel does not say
	receiveQueue, sendQueue int
}

// control calls f with a socket's descriptor, unless it is closed.
func control(socket syscall.Conn, f func(fd int)) {
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { f(int(fd)) })
	}
}

func stateOf(socket syscall.Conn) (s socketState) {
	control(socket, func(fd int) { s = readSocketState(fd) })
	return s
}
