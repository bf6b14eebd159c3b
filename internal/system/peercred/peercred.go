package peercred

import (
	"cmp"
	"syscall"
)

// A Peer is the process at the other end of a socket, with the effective user and group that it had when it connected or listened.
type Peer struct{ PID, UID, GID int }

// Of returns the peer of a Unix socket.
func Of(c syscall.Conn) (peer Peer, err error) {
	raw, err := c.SyscallConn()
	if err != nil {
		return Peer{}, err
	}
	closed := raw.Control(func(fd uintptr) { peer, err = peerOf(int(fd)) })
	return peer, cmp.Or(closed, err)
}
