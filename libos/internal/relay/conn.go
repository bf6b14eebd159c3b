package relay

import (
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"

	"github.com/duet/duet/libos/internal/nonblock"
	"github.com/duet/duet/libos/internal/shm"
	"github.com/duet/duet/tcpip"
)

// A socket is a [nonblock.Socket] or a [nonblock.SharedSocket].
type socket interface {
	nonblock.Stream
	io.Reader
}

// A Conn is a relayed connection. It behaves as its [net.TCPConn] does, except
// that a stream which was reset never ends in [io.EOF].
//
// It does not embed that connection, or io.Copy would find a way round the hop.
type Conn struct {
	link *Link
	pair *stackPair
	hop  hop
	// raw is only for asking about the socket. The other two stand in front of it.
	raw    *net.TCPConn
	kernel shm.TCPConn
	socket socket
	shared *shm.Stream // nil unless the peer is on this machine

	// Each is held for a whole call, as package net holds its own, and is taken before the stack pair's lock.
	reading, writing sync.Mutex
	chunk            chunk // under writing

	readShut, abortive, handedOver atomic.Bool
}

// isPaired reports whether the connection has shared memory. Its bytes then no longer cross the hop.
func (c *Conn) isPaired() bool { return c.shared != nil && c.shared.Paired() }

// Read implements [net.Conn].
func (c *Conn) Read(p []byte) (int, error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	n, err := c.socket.Read(p)
	return c.receive(p[:n], err)
}

// receive takes the result of a read from the kernel across the hop.
func (c *Conn) receive(p []byte, readErr error) (int, error) {
	if c.isPaired() {
		return len(p), readErr
	}
	if err := c.pair.carry(&c.hop, kernelSide, p, source{bytes: p}); err != nil {
		return 0, c.abort("read", err)
	}
	// After CloseRead, Linux reports an end of file whenever nothing is waiting, and more may follow.
	if errors.Is(readErr, io.EOF) && !c.readShut.Load() {
		c.pair.closeWrite(&c.hop, kernelSide)
	}
	return len(p), readErr
}

// Write implements [net.Conn].
func (c *Conn) Write(p []byte) (int, error) { return c.write(source{bytes: p}) }

// WriteBlob is Write with one copy fewer.
func (c *Conn) WriteBlob(b tcpip.Blob) (int, error) {
	if c.isPaired() {
		n, err := b.WriteTo(struct{ io.Writer }{c}) // hides this method
		return int(n), err
	}
	return c.write(source{blob: b})
}

func (c *Conn) write(src source) (written int, err error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	for {
		n, err := c.tryWrite(src.slice(written, src.len()))
		if written += n; err != nil || written == src.len() {
			return written, err
		}
		c.socket.AwaitWrite()
	}
}

// tryWrite gives the kernel as much as it has room for. Only what the kernel has taken counts.
func (c *Conn) tryWrite(src source) (written int, err error) {
	if c.isPaired() && src.blob.Len() == 0 && len(c.chunk.unsent) == 0 {
		return c.socket.TryWrite(src.bytes)
	}
	for {
		if len(c.chunk.unsent) == 0 {
			size := min(src.len()-written, chunkBytes)
			if err := c.pair.carry(&c.hop, programSide, c.chunk.fill(size), src.slice(written, written+size)); err != nil {
				c.chunk.release(&c.link.waiting)
				return written, c.writeError(err)
			}
		}
		n, err := c.socket.TryWrite(c.chunk.unsent)
		written, c.chunk.unsent = written+n, c.chunk.unsent[n:]
		switch {
		case err != nil || written == src.len():
			c.chunk.release(&c.link.waiting)
			return written, err
		case len(c.chunk.unsent) > 0:
			c.chunk.keepIfAllowed(&c.link.waiting)
			return written, nil
		}
	}
}

// writeError explains why the hop took no bytes. The kernel's socket is closed before the hop is, so
// after Close or CloseWrite it can supply the error that package net would give.
func (c *Conn) writeError(hopErr error) error {
	if _, err := c.socket.TryWrite(nil); err != nil {
		return err
	}
	return c.abort("write", hopErr)
}

// abort resets a connection whose hop has failed, since bytes may be missing.
func (c *Conn) abort(op string, err error) error {
	_ = c.SetLinger(0)
	_ = c.kernel.Close()
	return &net.OpError{Op: op, Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: err}
}

// Close implements [net.Conn].
func (c *Conn) Close() error {
	err := c.kernel.Close() // which ends the calls that hold these locks
	c.reading.Lock()
	defer c.reading.Unlock()
	c.writing.Lock()
	defer c.writing.Unlock()
	c.chunk.release(&c.link.waiting)
	c.pair.remove(c, c.abortive.Load())
	return err
}

// CloseWrite is that of [net.TCPConn].
func (c *Conn) CloseWrite() error {
	err := c.kernel.CloseWrite()
	if err == nil {
		c.pair.closeWrite(&c.hop, programSide)
	}
	return err
}

// CloseRead is that of [net.TCPConn].
func (c *Conn) CloseRead() error {
	c.readShut.Store(true)
	return c.kernel.CloseRead()
}

// Stream implements [nonblock.Provider].
func (c *Conn) Stream() nonblock.Stream {
	c.handedOver.Store(true)
	return stream{c}
}

type stream struct{ conn *Conn }

func (s stream) AwaitRead()  { s.conn.socket.AwaitRead() }
func (s stream) AwaitWrite() { s.conn.socket.AwaitWrite() }

func (s stream) NotifyRead(ready func()) bool {
	return s.conn.shared != nil && s.conn.shared.NotifyRead(ready)
}

func (s stream) TryRead(p []byte) (int, error) {
	s.conn.reading.Lock()
	defer s.conn.reading.Unlock()
	n, err := s.conn.socket.TryRead(p)
	return s.conn.receive(p[:n], err)
}

func (s stream) TryWrite(p []byte) (int, error) {
	s.conn.writing.Lock()
	defer s.conn.writing.Unlock()
	return s.conn.tryWrite(source{bytes: p})
}
