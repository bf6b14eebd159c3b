package loopback

import (
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
)

var noMarker io.Closer = io.NopCloser(nil)

// markerAddr names an abstract Unix socket. Such a name belongs to a network
// namespace, as a port does, and the kernel frees it when its process ends.
func markerAddr(network string, port uint16, uid int) *net.UnixAddr {
	return &net.UnixAddr{Net: "unixgram", Name: fmt.Sprintf("@duet/loopback/%s/%d/%d", network, port, uid)}
}

// Mark tells other stacks that this user's kernel socket on a port belongs to a Duet stack,
// until the result is closed. The network is that of the socket's family, such as "tcp4".
//
// A marker proves nothing about its maker, and need not, since any user can run a stack.
func Mark(network string, port uint16) io.Closer {
	if runtime.GOOS != "linux" { // elsewhere the name would be a file's
		return noMarker
	}
	c, err := net.ListenUnixgram("unixgram", markerAddr(network, port, os.Geteuid()))
	if err != nil { // most likely another stack of this user has made it
		return noMarker
	}
	_ = c.CloseRead() // so that nobody can queue messages on it
	return c
}

func isMarked(network string, port uint16, uid int) bool {
	c, err := net.DialUnix("unixgram", nil, markerAddr(network, port, uid))
	if err == nil {
		_ = c.Close()
	}
	return err == nil
}
