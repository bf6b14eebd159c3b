package nfsclient

import (
	"errors"
	"net"
	"syscall"
	"time"
)

// DialReserved connects from a port below 1024, as a kernel's client does. It needs root.
func DialReserved(address string) (conn net.Conn, err error) {
	for port := 1023; port >= 665; port-- {
		dialer := net.Dialer{LocalAddr: &net.TCPAddr{Port: port}, Timeout: time.Minute}
		if conn, err = dialer.Dial("tcp", address); !errors.Is(err, syscall.EADDRINUSE) {
			break
		}
	}
	return conn, err
}
