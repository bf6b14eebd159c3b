package peercred

import (
	"cmp"
	"syscall"
)

// UID returns the effective user that the peer had when it connected or listened.
func UID(c syscall.Conn) (uid int, err error) {
	raw, err := c.SyscallConn()
	if err != nil {
		return -1, err
	}
	closed := raw.Control(func(fd uintptr) { uid, err = peerUID(int(fd)) })
	return uid, cmp.Or(closed, err)
}
