package netdconn

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"unsafe"

	"github.com/duet/duet/libos/internal/engine"
	"github.com/duet/duet/libos/internal/nonblock"
	"github.com/duet/duet/libos/internal/shm"
	"github.com/duet/duet/libos/internal/shm/ring"
	"github.com/duet/duet/tcpip"
)

// A Conn is a connection to another of netd's programs. It behaves as its [engine.Conn] does.
type Conn struct {
	shm.Conn
	carrier carrier
	stream  shm.Stream
	network string
	// Each is held for a whole call, as package net holds its own.
	reading, writing sync.Mutex
}

// NewConn takes over a connection on which nothing has been read or written. It returns nil if the peer is not one of netd's programs.
func (n *Netd) NewConn(own *engine.Conn, network string) *Conn {
	if _, remote := own.Ends(); n == nil || !n.Serves(remote.Addr()) {
		return nil
	}
	c := &Conn{carrier: carrier{own, n.Broker}, network: network}
	c.Conn = shm.Conn{TCPConn: own, Shared: &c.stream}
	c.stream.Init(&c.carrier, n.Streams)
	return c
}

// Read implements [net.Conn].
func (c *Conn) Read(p []byte) (int, error) {
	n, err := c.ReadRaw(p)
	return n, c.explain("read", err)
}

// ReadRaw is Read without the [net.OpError].
func (c *Conn) ReadRaw(p []byte) (int, error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	for {
		if n, err := (*stream)(c).TryRead(p); n > 0 || err != nil || len(p) == 0 {
			return n, err
		}
		_ = c.Wait(engine.Reading) // the next try reports its error
	}
}

// Write implements [net.Conn].
func (c *Conn) Write(p []byte) (int, error) {
	n, err := c.WriteRaw(p)
	return n, c.explain("write", err)
}

// WriteRaw is Write without the [net.OpError].
func (c *Conn) WriteRaw(p []byte) (int, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	return nonblock.WriteAll((*stream)(c), p)
}

func (c *Conn) explain(op string, err error) error {
	if err == nil || err == io.EOF { //nolint:errorlint // never wrapped
		return err
	}
	if errno, bare := err.(syscall.Errno); bare { //nolint:errorlint // one that is wrapped keeps its message
		err = os.NewSyscallError(op, errno)
	}
	return &net.OpError{Op: op, Net: c.network, Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: err}
}

// Prepare is that of an [engine.Conn].
func (c *Conn) Prepare(d engine.Direction) error { return c.carrier.conn.Prepare(d) }

// Wait is that of an [engine.Conn], but may return early.
func (c *Conn) Wait(d engine.Direction) error {
	if d == engine.Reading && c.stream.AwaitRead() || d == engine.Writing && c.stream.AwaitWrite() {
		return c.Prepare(d)
	}
	return c.carrier.conn.Wait(d)
}

// Stream implements [nonblock.Provider].
func (c *Conn) Stream() nonblock.Stream {
	// Shutdown leaves a connection that has a task to its handler, which may have more to write.
	_ = c.carrier.conn.Subscribe(engine.TaskFunc(func() {})) // the first try reports a closed one
	return (*stream)(c)
}

type stream Conn

func (s *stream) TryRead(p []byte) (int, error) {
	if err := s.carrier.conn.Prepare(engine.Reading); err != nil && len(p) > 0 || err == net.ErrClosed { //nolint:errorlint // never wrapped
		return 0, err
	}
	n, err := s.stream.Read(p, false)
	switch {
	case err == syscall.EAGAIN: //nolint:errorlint // never wrapped
		return 0, nil
	case n == 0 && err == nil && len(p) > 0:
		return 0, io.EOF
	}
	return n, err
}

// AwaitRead looks at the carrier first, because the end of the stream may have arrived together with the last bytes.
func (s *stream) AwaitRead() {
	if s.stream.AwaitRead() {
		return
	}
	var wouldBlock bool
	s.carrier.conn.Use(func(tcp *tcpip.Conn) { wouldBlock = tcp.Buffered() == 0 && !tcp.Ended() })
	if wouldBlock {
		_ = s.carrier.conn.Wait(engine.Reading) // the next try reports its error
	}
}

func (s *stream) NotifyRead(ready func()) bool { return s.stream.NotifyRead(ready) }

func (s *stream) TryWrite(p []byte) (written int, err error) {
	err = s.carrier.conn.Prepare(engine.Writing)
	for more := true; err == nil && more; more = written < len(p) {
		var n int
		n, err = s.stream.Write(p[written:])
		written += n
	}
	if err == syscall.EAGAIN { //nolint:errorlint // never wrapped
		err = nil
	}
	return written, err
}

func (s *stream) AwaitWrite() { _ = (*Conn)(s).Wait(engine.Writing) } // the next try reports its error

// A carrier is a [shm.Carrier].
type carrier struct {
	conn   *engine.Conn
	broker Broker
}

func iovecOf(p []byte) (v syscall.Iovec) {
	v.Base = unsafe.SliceData(p)
	v.SetLen(len(p))
	return v
}

func asSystemCall(n int, err error) (int, error) {
	switch {
	case errors.Is(err, tcpip.ErrWouldBlock):
		return n, syscall.EAGAIN
	case errors.Is(err, io.EOF):
		return n, nil
	}
	return n, err
}

func (c *carrier) Read(p []byte, peek bool) (int, error) {
	return asSystemCall(c.conn.ReadNow(engine.Vector{iovecOf(p)}, peek))
}

func (c *carrier) Write(p []byte) (int, error) {
	return asSystemCall(c.conn.WriteNow(engine.Vector{iovecOf(p)}))
}

func (c *carrier) ResetOnClose() { _ = c.conn.SetLinger(0) } // it fails only if the connection is closed

func (c *carrier) StartPairing() (shm.Pairing, error) {
	local, remote := c.conn.Ends()
	return shm.Pairing{Local: local, Remote: remote, Finish: func(ctx context.Context) (int, error) {
		return c.broker.Pair(ctx, local, remote, ring.MemorySize)
	}}, nil
}
