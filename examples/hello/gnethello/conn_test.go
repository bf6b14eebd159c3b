package gnethello

import (
	"bytes"

	"github.com/panjf2000/gnet/v2"
)

// A fakeConn is as much of gnet.Conn as the handler uses.
type fakeConn struct {
	gnet.Conn
	handler *Handler
	in, out bytes.Buffer
	context any
	writes  int
	unsent  int
	closed  bool
}

func newConn() *fakeConn { return &fakeConn{handler: new(Handler)} }

func (c *fakeConn) Peek(int) ([]byte, error) { return c.in.Bytes(), nil }
func (c *fakeConn) Context() any             { return c.context }
func (c *fakeConn) SetContext(context any)   { c.context = context }
func (c *fakeConn) OutboundBuffered() int    { return c.unsent }

func (c *fakeConn) Discard(n int) (int, error) {
	if n <= 0 {
		n = c.in.Len()
	}
	return len(c.in.Next(n)), nil
}

func (c *fakeConn) Write(p []byte) (int, error) {
	c.writes++
	return c.out.Write(p)
}

// receive delivers text in events of at most step bytes.
func (c *fakeConn) receive(text string, step int) *fakeConn {
	for len(text) > 0 && !c.closed {
		n := min(step, len(text))
		c.in.WriteString(text[:n])
		text = text[n:]
		c.closed = c.handler.OnTraffic(c) == gnet.Close
	}
	return c
}
