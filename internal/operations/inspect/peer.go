package inspect

import (
	"cmp"
	"net"
)

// A peer is the process at the other end of a socket, as the kernel saw it when it connected or listened.
type peer struct{ pid, uid int }

func peerOf(c *net.UnixConn) (p peer, err error) {
	raw, err := c.SyscallConn()
	if err != nil {
		return p, err
	}
	closed := raw.Control(func(fd uintptr) { p, err = credentials(int(fd)) })
	return p, cmp.Or(closed, err)
}
