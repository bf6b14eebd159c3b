// Package nonblock gives a [net.Conn] calls that never wait, and separate calls
// that do the waiting, so that an event loop can serve it.
package nonblock

import (
	"bytes"
	"net"
)

// A Stream has one reader and one writer at a time. Each calls its Await method
// only after its Try method has come up short, and never the two at once. The
// waits also end when the connection closes or a deadline passes, and leave
// every error for the next try to report.
type Stream interface {
	// TryRead returns zero and no error if there is nothing to read yet.
	TryRead(p []byte) (int, error)
	AwaitRead()
	// TryWrite returns a short count and no error if there is no room for more.
	// The next call must then start with the rest of p.
	TryWrite(p []byte) (int, error)
	AwaitWrite()
}

// A Notifier is a [Stream] that can sometimes wait to read without a goroutine.
type Notifier interface {
	// NotifyRead takes the place of AwaitRead, unless it reports false. It calls
	// ready once, which must not block, on any goroutine and perhaps before it returns.
	NotifyRead(ready func()) bool
}

// A Provider is a connection that has a Stream of its own.
type Provider interface {
	// Stream hands the connection over to the caller, who must close it.
	Stream() Stream
}

// Of returns a stream for c, whose own Read and Write must no longer be used.
func Of(c net.Conn) Stream {
	switch c := c.(type) {
	case Provider:
		return c.Stream()
	// Only these exact types, since a wrapper may have a Read of its own.
	case *net.TCPConn:
		return NewSocket(c, "tcp")
	case *net.UnixConn:
		return NewSocket(c, "unix")
	}
	return &blocking{conn: c}
}

// WriteAll waits until s has taken all of p, or has failed.
func WriteAll(s Stream, p []byte) (written int, err error) {
	for {
		n, err := s.TryWrite(p[written:])
		if written += n; err != nil || written == len(p) {
			return written, err
		}
		s.AwaitWrite()
	}
}

// blockingBytes bounds what a blocking stream holds in each direction.
const blockingBytes = 32 << 10

// A blocking stream is for a connection without a descriptor. Its Await methods do the reading and writing.
type blocking struct {
	conn net.Conn

	buffer, unread []byte
	readErr        error

	unsent   []byte
	sent     int // and not yet reported
	writeErr error
}

func (b *blocking) TryRead(p []byte) (int, error) {
	if len(b.unread) == 0 {
		return 0, b.readErr
	}
	n := copy(p, b.unread)
	b.unread = b.unread[n:]
	return n, nil
}

func (b *blocking) AwaitRead() {
	if len(b.unread) > 0 || b.readErr != nil {
		return
	}
	if b.buffer == nil {
		b.buffer = make([]byte, blockingBytes)
	}
	n, err := b.conn.Read(b.buffer)
	b.unread, b.readErr = b.buffer[:n], err
}

func (b *blocking) TryWrite(p []byte) (int, error) {
	n := min(b.sent, len(p))
	b.sent, b.unsent = 0, bytes.Clone(p[n:min(len(p), n+blockingBytes)])
	return n, b.writeErr
}

func (b *blocking) AwaitWrite() {
	b.sent, b.writeErr = b.conn.Write(b.unsent)
	b.unsent = nil
}
