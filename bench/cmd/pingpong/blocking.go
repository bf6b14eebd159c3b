package main

import (
	"errors"
	"net"
	"os"
	"syscall"
	"time"
)

// dialTimeout is short, as a SYN to a server that is still starting is lost for a second.
const dialTimeout = 250 * time.Millisecond

// A blockingConn sleeps in read and write, so that Go's netpoller has no part in a round trip.
type blockingConn struct {
	net.Conn
	file *os.File
}

func (c blockingConn) Read(p []byte) (int, error)  { return c.file.Read(p) }
func (c blockingConn) Write(p []byte) (int, error) { return c.file.Write(p) }
func (c blockingConn) Close() error                { return c.file.Close() }

// detach takes the socket from a TCP connection, and closes that.
func detach(c net.Conn) (net.Conn, error) {
	defer c.Close()
	raw, err := c.(*net.TCPConn).SyscallConn()
	if err != nil {
		return nil, err
	}
	var fd int
	var dupErr error
	if err := errors.Join(raw.Control(func(own uintptr) { fd, dupErr = syscall.Dup(int(own)) }), dupErr); err != nil {
		return nil, err
	}
	if err := syscall.SetNonblock(fd, false); err != nil {
		return nil, errors.Join(err, syscall.Close(fd))
	}
	return blockingConn{c, os.NewFile(uintptr(fd), "socket")}, nil
}

func dialBlocking(address string) (net.Conn, error) {
	c, err := net.DialTimeout("tcp", address, dialTimeout)
	if err != nil {
		return nil, err
	}
	return detach(c)
}

type blockingListener struct{ net.Listener }

func (l blockingListener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return detach(c)
}
