package server

import (
	"errors"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/duet/duet/libos"
)

// stallChecks is how many times within its limit a blocked write looks for progress.
const stallChecks = 8

// A sendTimeoutConn fails a write only when the client has taken nothing for the limit. It renews
// its deadline only after that has passed, so a write that does not block reads no clock and sets
// no timer.
type sendTimeoutConn struct {
	net.Conn
	limit atomic.Int64 // a time.Duration
}

func (c *sendTimeoutConn) rearm() error {
	return c.SetWriteDeadline(time.Now().Add(time.Duration(c.limit.Load() / stallChecks)))
}

func (c *sendTimeoutConn) Write(p []byte) (int, error) {
	return c.writeWhileMoving(func(from int) (int, error) { return c.Conn.Write(p[from:]) })
}

// WriteBlob lets a blob through to Duet's connections, which do not copy it.
func (c *sendTimeoutConn) WriteBlob(b libos.Blob) (int, error) {
	return c.writeWhileMoving(func(from int) (int, error) {
		n, err := b.Slice(from, b.Len()).WriteTo(c.Conn)
		return int(n), err
	})
}

func (c *sendTimeoutConn) writeWhileMoving(write func(from int) (int, error)) (written int, err error) {
	for stalls := 0; ; stalls++ {
		n, err := write(written)
		if written += n; n > 0 {
			stalls = 0
		}
		if err == nil || !errors.Is(err, os.ErrDeadlineExceeded) {
			return written, err
		}
		if stalls == stallChecks {
			c.discardUnsent()
			return written, err
		}
		if err := c.rearm(); err != nil {
			return written, err
		}
	}
}

// discardUnsent makes Close a reset. That frees the send queue, and tells the client that what it has is not whole.
func (c *sendTimeoutConn) discardUnsent() {
	if tcp, ok := c.Conn.(interface{ SetLinger(int) error }); ok {
		_ = tcp.SetLinger(0)
	}
}

// linger discards input for a while after the last response. Closing with unread input sends a
// reset, which can make the client lose that response (RFC 9112 9.6).
func linger(stream net.Conn, raw *sendTimeoutConn) {
	const quiet, longest = 2 * time.Second, 15 * time.Second
	type halfCloser interface{ CloseWrite() error }
	for _, layer := range []net.Conn{stream, raw.Conn} {
		if half, ok := layer.(halfCloser); ok {
			_ = half.CloseWrite()
		}
	}
	buffer := make([]byte, 4<<10)
	for end := time.Now().Add(longest); time.Now().Before(end); {
		_ = raw.SetReadDeadline(time.Now().Add(quiet))
		if _, err := raw.Read(buffer); err != nil {
			return
		}
	}
}
