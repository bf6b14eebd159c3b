package gnetrun

import (
	"bytes"
	"io"
	"sync"
	"time"

	"github.com/panjf2000/gnet/v2"
	gneterrors "github.com/panjf2000/gnet/v2/pkg/errors"
)

// common is the part of gnet.Conn that is the same for streams and datagrams.
type connBase struct {
	loop    *eventLoop
	context any
	unread  []byte
}

func (c *connBase) Context() any              { return c.context }
func (c *connBase) SetContext(context any)    { c.context = context }
func (c *connBase) EventLoop() gnet.EventLoop { return c.loop }

func (c *connBase) Fd() int           { return -1 }
func (c *connBase) Dup() (int, error) { return -1, gneterrors.ErrUnsupportedOp }

// gnet has no deadlines either.
func (c *connBase) SetDeadline(time.Time) error      { return gneterrors.ErrUnsupportedOp }
func (c *connBase) SetReadDeadline(time.Time) error  { return gneterrors.ErrUnsupportedOp }
func (c *connBase) SetWriteDeadline(time.Time) error { return gneterrors.ErrUnsupportedOp }

func (c *connBase) InboundBuffered() int { return len(c.unread) }

func (c *connBase) Peek(n int) ([]byte, error) {
	switch {
	case n > len(c.unread):
		return nil, io.ErrShortBuffer
	case n <= 0:
		return c.unread, nil
	}
	return c.unread[:n:n], nil
}

func (c *connBase) Next(n int) ([]byte, error) {
	b, err := c.Peek(n)
	c.unread = c.unread[len(b):]
	return b, err
}

func (c *connBase) Discard(n int) (int, error) {
	b, err := c.Next(min(n, len(c.unread)))
	return len(b), err
}

func (c *connBase) Read(p []byte) (int, error) {
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	if n == 0 && len(p) > 0 {
		return 0, io.ErrShortBuffer
	}
	return n, nil
}

func (c *connBase) WriteTo(w io.Writer) (int64, error) {
	n, err := w.Write(c.unread)
	c.unread = c.unread[n:]
	return int64(n), err
}

// Connections borrow buffers only while they have bytes left over.
var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// maxPooled is the largest buffer that is kept for another connection.
const maxPooled = 4 << 20

func getBuffer() *bytes.Buffer { return buffers.Get().(*bytes.Buffer) }

func putBuffer(b *bytes.Buffer) {
	if b != nil && b.Cap() <= maxPooled {
		b.Reset()
		buffers.Put(b)
	}
}
