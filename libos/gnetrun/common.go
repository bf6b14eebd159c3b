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
type common struct {
	loop    *eventLoop
	context any
	unread  []byte
}

func (c *common) Context() any              { return c.context }
func (c *common) SetContext(context any)    { c.context = context }
func (c *common) EventLoop() gnet.EventLoop { return c.loop }

func (c *common) Fd() int           { return -1 }
func (c *common) Dup() (int, error) { return -1, gneterrors.ErrUnsupportedOp }

// gnet has no deadlines either.
func (c *common) SetDeadline(time.Time) error      { return gneterrors.ErrUnsupportedOp }
func (c *common) SetReadDeadline(time.Time) error  { return gneterrors.ErrUnsupportedOp }
func (c *common) SetWriteDeadline(time.Time) error { return gneterrors.ErrUnsupportedOp }

func (c *common) InboundBuffered() int { return len(c.unread) }

func (c *common) Peek(n int) ([]byte, error) {
	switch {
	case n > len(c.unread):
		return nil, io.ErrShortBuffer
	case n <= 0:
		return c.unread, nil
	}
	return c.unread[:n:n], nil
}

func (c *common) Next(n int) ([]byte, error) {
	b, err := c.Peek(n)
	c.unread = c.unread[len(b):]
	return b, err
}

func (c *common) Discard(n int) (int, error) {
	b, err := c.Next(min(n, len(c.unread)))
	return len(b), err
}

func (c *common) Read(p []byte) (int, error) {
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	if n == 0 && len(p) > 0 {
		return 0, io.ErrShortBuffer
	}
	return n, nil
}

func (c *common) WriteTo(w io.Writer) (int64, error) {
	n, err := w.Write(c.unread)
	c.unread = c.unread[n:]
	return int64(n), err
}

// Connections borrow buffers only while they have bytes left over.
var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// maxPooled is the largest buffer that is kept for another connection.
const maxPooled = 4 << 20

func borrow() *bytes.Buffer { return buffers.Get().(*bytes.Buffer) }

func giveBack(b *bytes.Buffer) {
	if b != nil && b.Cap() <= maxPooled {
		b.Reset()
		buffers.Put(b)
	}
}
