package gnetrun

import (
	"bytes"
	"io"
	"net"
	"slices"

	"github.com/panjf2000/gnet/v2"
	gneterrors "github.com/panjf2000/gnet/v2/pkg/errors"

	"github.com/duet/duet/fetchcache"
)

func (c *stream) Write(p []byte) (int, error) {
	if c.finished {
		return 0, net.ErrClosed
	}
	taken := 0
	if c.unsent == nil {
		var err error
		if taken, err = c.tcp.TryWrite(p); err != nil || taken == len(p) {
			return taken, err
		}
	}
	if err := c.keep(p[taken:]); err != nil {
		return taken, err
	}
	return len(p), nil
}

// keep holds on to what the stack has no room for.
func (c *stream) keep(p []byte) error {
	if c.OutboundBuffered()+len(p) > maxBuffered {
		c.unsent = nil
		_ = c.tcp.SetLinger(0) // the stream has a hole, so it must not end cleanly
		_ = c.tcp.Close()
		_ = c.later(nil, func() error {
			c.close(errUnsent)
			return nil
		})
		return errUnsent
	}
	if c.unsent == nil {
		c.unsent = getBuffer()
	}
	c.loop.fetch(c.unsent, fetchcache.Wrap(p))
	c.loop.cache.End()
	return nil
}

// Writev gathers the vector in one call of the cache, so that the lengths that it adds up are those that it copies.
func (c *stream) Writev(vector [][]byte) (written int, err error) {
	gathered, cache := getBuffer(), c.loop.cache
	defer putBuffer(gathered)
	for part := range slices.Chunk(vector, maxVector) {
		v, total := fetchcache.WrapVector(part), 0
		for i := range v.Len() {
			element, _ := cache.Element(v, i) // within the cache's limits
			total += element.Len()
		}
		if total > maxBuffered {
			cache.End()
			return written, errUnsent
		}
		gathered.Reset()
		gathered.Grow(total) // now, since the cache points into it
		for i := range v.Len() {
			element, _ := cache.Element(v, i)
			c.loop.fetch(gathered, element)
		}
		cache.End()
		n, err := c.Write(gathered.Bytes())
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

// maxVector is the most elements for one call of the cache: Linux's IOV_MAX.
const maxVector = 1024

// fetch appends the application's bytes to a buffer of ours.
func (l *eventLoop) fetch(to *bytes.Buffer, from fetchcache.Memory) {
	to.Grow(from.Len())
	room := to.AvailableBuffer()[:from.Len()]
	_ = l.cache.FetchZeroCopy(room, from, 0) // in range, and within the cache's limits
	to.Write(room)
}

func (c *stream) ReadFrom(r io.Reader) (int64, error) {
	return io.Copy(struct{ io.Writer }{c}, r) // hides this method from io.Copy
}

func (c *stream) Flush() error {
	if c.unsent == nil {
		return nil
	}
	n, err := c.tcp.TryWrite(c.unsent.Bytes())
	if c.unsent.Next(n); c.unsent.Len() == 0 || err != nil {
		putBuffer(c.unsent)
		c.unsent = nil
	}
	return err
}

func (c *stream) OutboundBuffered() int {
	if c.unsent == nil {
		return 0
	}
	return c.unsent.Len()
}

func (c *stream) AsyncWrite(p []byte, callback gnet.AsyncCallback) error {
	return c.writeLater(callback, func() (int, error) { return c.Write(p) })
}

func (c *stream) AsyncWritev(vector [][]byte, callback gnet.AsyncCallback) error {
	return c.writeLater(callback, func() (int, error) { return c.Writev(vector) })
}

func (c *stream) writeLater(callback gnet.AsyncCallback, write func() (int, error)) error {
	c.tcp.AddPostedWrites(1)
	err := c.later(callback, func() error {
		defer c.tcp.AddPostedWrites(-1)
		_, err := write()
		return err
	})
	if err != nil {
		c.tcp.AddPostedWrites(-1)
	}
	return err
}

func (c *stream) SendTo([]byte, net.Addr) (int, error) { return 0, gneterrors.ErrUnsupportedOp }
