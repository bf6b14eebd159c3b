package loopback

import (
	"io"
	"net"
	"os"
	"sync"

	"github.com/duet/duet/libos/internal/nonblock"
	"github.com/duet/duet/libos/internal/shm"
)

// A Conn is a kernel connection within this machine. While it is busy and its peer
// is a Duet program, its bytes go through shared memory. A stream that was reset never ends in [io.EOF].
type Conn struct {
	shm.Conn
	socket nonblock.SharedSocket
	// Each is held for a whole call, as package net holds its own.
	reading, writing sync.Mutex
}

// IsLocal reports whether the far end of a connection is on this machine.
func IsLocal(c *net.TCPConn) bool {
	local, _ := c.LocalAddr().(*net.TCPAddr)
	remote, _ := c.RemoteAddr().(*net.TCPAddr)
	return local != nil && remote != nil && (remote.IP.IsLoopback() || remote.IP.Equal(local.IP))
}

// NewConn takes over a connection on network that has just been opened.
func NewConn(kernel *net.TCPConn, network string, group *shm.Group) *Conn {
	c := new(Conn)
	c.Conn = shm.Conn{TCPConn: kernel, Shared: &c.socket.Shared}
	c.socket.Init(kernel, network, group)
	return c
}

// Wrap is NewConn for a TCP connection within this machine, and returns any other as it is. So it does if group is nil.
func Wrap(c net.Conn, network string, group *shm.Group) net.Conn {
	if kernel, ok := c.(*net.TCPConn); ok && group != nil && IsLocal(kernel) {
		return NewConn(kernel, network, group)
	}
	return c
}

// Unwrap returns the kernel's connection in place of one that [Wrap] has made, and that has not been used.
func Unwrap(c net.Conn) net.Conn {
	if wrapped, ok := c.(*Conn); ok {
		return wrapped.TCPConn
	}
	return c
}

// Socket returns what Read and Write use, for a caller that takes their place.
func (c *Conn) Socket() *nonblock.SharedSocket { return &c.socket }

// Stream implements [nonblock.Provider].
func (c *Conn) Stream() nonblock.Stream { return &c.socket }

// Read implements [net.Conn].
func (c *Conn) Read(p []byte) (int, error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	return c.socket.Read(p)
}

// Write implements [net.Conn].
func (c *Conn) Write(p []byte) (int, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	return nonblock.WriteAll(&c.socket, p)
}

// ReadFrom implements [io.ReaderFrom], so that the kernel still sends a file without a copy.
func (c *Conn) ReadFrom(r io.Reader) (n int64, err error) {
	source := r
	if limited, ok := r.(*io.LimitedReader); ok {
		source = limited.R
	}
	_, isFile := source.(*os.File)
	c.writing.Lock()
	if !isFile || c.Shared.Paired() {
		c.writing.Unlock()
		return io.Copy(struct{ io.Writer }{c}, r) // hides this method from io.Copy
	}
	defer c.writing.Unlock()
	c.Shared.WriteCarrier(func() int64 {
		n, err = c.TCPConn.(io.ReaderFrom).ReadFrom(r)
		return n
	})
	return n, err
}

// A Listener is a kernel listener whose Accept applies [Wrap].
type Listener struct {
	*net.TCPListener
	network string
	group   *shm.Group
}

// WrapListener returns a [*Listener] for a TCP listener on network, and any other as it is. So it does if group is nil.
func WrapListener(ln net.Listener, network string, group *shm.Group) net.Listener {
	if kernel, ok := ln.(*net.TCPListener); ok && group != nil {
		return &Listener{kernel, network, group}
	}
	return ln
}

// Accept implements [net.Listener].
func (ln *Listener) Accept() (net.Conn, error) {
	c, err := ln.TCPListener.Accept()
	return Wrap(c, ln.network, ln.group), err
}
