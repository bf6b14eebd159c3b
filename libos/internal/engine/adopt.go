package engine

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"
)

// An Origin says which side opened a kernel connection.
type Origin bool

// The origins.
const (
	Accepted Origin = true
	Dialled  Origin = false
)

// pairTimeout bounds a handshake that never leaves the process.
const pairTimeout = 30 * time.Second

// Adopt returns a connection of e that stands for a kernel connection and
// reports its addresses. Its far end, on relay, is copied to and from the
// kernel's. The relay may be e itself. On failure kernel is closed.
func (e *Engine) Adopt(kernel net.Conn, relay *Engine, origin Origin) (*Conn, error) {
	var near, far *Conn
	var err error
	if origin == Accepted {
		far, near, err = pair(relay, e)
	} else {
		near, far, err = pair(e, relay)
	}
	if err != nil {
		_ = kernel.Close()
		return nil, err
	}
	nearClosed, cancel := context.WithCancel(context.Background())
	e.relaying.Add(1)
	near.named.Do(func() { near.ends = &ends{kernel.LocalAddr(), kernel.RemoteAddr()} })
	if near.set(func() { near.adopted, near.loop.adopted[near] = true, cancel }) != nil {
		cancel()
	}
	// Shutdown must not close the far end, which has data to pass on.
	_ = far.set(func() { far.loop.conns.remove(far) })
	go e.splice(kernel, far, nearClosed)
	return near, nil
}

// pair connects two engines through a port that is open only for the purpose.
func pair(dialler, acceptor *Engine) (dialled, accepted *Conn, err error) {
	addrs := acceptor.Addrs()
	if len(addrs) == 0 {
		return nil, nil, syscall.EADDRNOTAVAIL
	}
	ln, err := acceptor.Listen("tcp", netip.AddrPortFrom(addrs[0].Addr(), 0))
	if err != nil {
		return nil, nil, err
	}
	defer ln.Close()
	deadline := time.Now().Add(pairTimeout)
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	_ = ln.SetDeadline(deadline)
	if dialled, err = dialler.Dial(ctx, "tcp", ln.stacks[0].LocalAddr()); err != nil {
		return nil, nil, closedIfClosing(acceptor, err)
	}
	for {
		c, err := ln.Accept()
		if err != nil {
			_ = dialled.Close()
			return nil, nil, errors.Unwrap(err)
		}
		if accepted = c.(*Conn); accepted.tcp.RemoteAddr() == dialled.tcp.LocalAddr() {
			return dialled, accepted, nil
		}
		_ = c.Close()
	}
}

func closedIfClosing(e *Engine, err error) error {
	if e.closing.Err() != nil {
		return net.ErrClosed
	}
	return err
}

// lastWordsTimeout is how long what a kernel peer sent before its reset may take to be passed on.
const lastWordsTimeout = 100 * time.Millisecond

// splice copies both ways, and passes on half-closes and resets.
func (e *Engine) splice(kernel net.Conn, far *Conn, nearClosed context.Context) {
	defer kernel.Close()
	defer far.Close()
	// A stream that Shutdown cuts short must not end cleanly.
	spare := context.AfterFunc(e.running, func() { reset(kernel) })
	inboundDone := make(chan struct{})
	go func() {
		defer close(inboundDone)
		// A failed write needs no action here: the other direction meets the same reset.
		if readErr, writeErr := pump(far, kernel); readErr != nil {
			reset(far)
		} else if writeErr == nil {
			_ = far.CloseWrite()
		}
	}()
	readErr, writeErr := pump(kernel, far)
	spare()
	if writeErr != nil {
		select {
		case <-inboundDone:
		case <-time.After(lastWordsTimeout):
		}
	}
	if readErr != nil || writeErr != nil {
		reset(kernel)
		reset(far)
	} else if half, ok := kernel.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	}
	e.relaying.Add(-1)
	if readErr == nil && writeErr == nil {
		<-nearClosed.Done()
	}
}

func reset(c net.Conn) {
	if tcp, ok := c.(interface{ SetLinger(int) error }); ok {
		_ = tcp.SetLinger(0)
	}
	_ = c.Close()
}

var pumpBuffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// pump is io.Copy, but says which side failed.
func pump(to io.Writer, from io.Reader) (readErr, writeErr error) {
	buffer := pumpBuffers.Get().(*[32 << 10]byte)
	defer pumpBuffers.Put(buffer)
	for readErr == nil && writeErr == nil {
		var n int
		if n, readErr = from.Read(buffer[:]); n > 0 {
			_, writeErr = to.Write(buffer[:n])
		}
	}
	if readErr == io.EOF {
		readErr = nil
	}
	return readErr, writeErr
}
