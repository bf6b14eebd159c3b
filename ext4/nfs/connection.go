package nfs

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// A connection that reaches either bound is not read until a call ends.
	connectionCalls  = 64
	connectionMemory = 16 << 20

	// idleLimit is above the five minutes after which Linux's client hangs up by itself.
	idleLimit = 6 * time.Minute
	// stallLimit bounds how long a client may take over one call or reply, which holds memory.
	stallLimit = time.Minute
	// closeGrace is stallLimit for a reply once the server is stopping.
	closeGrace = 5 * time.Second

	// A record is a series of fragments, each behind a mark: RFC 5531, section 11.
	markSize     = 4
	lastFragment = 1 << 31
)

var errLongRecord = errors.New("the record is longer than any call")

// A connection has one goroutine that reads calls, and workers that run and answer them.
type connection struct {
	server *server
	conn   net.Conn
	client netip.AddrPort
	// trusted says that the client may state its own user.
	trusted bool
	input   *bufio.Reader
	memory  *semaphore.Weighted
	free    chan *call
	made    int // calls so far, each of which has a worker
	ready   chan *call

	unanswered atomic.Int32
	ahead      readAhead
	wroteTo    atomic.Uint32 // the inode that last took a write, and so will take more

	workers sync.WaitGroup
	sending sync.Mutex
}

func newConnection(s *server, conn net.Conn, client netip.AddrPort, trusted bool) *connection {
	return &connection{
		server: s, conn: conn, client: client, trusted: trusted, input: bufio.NewReaderSize(conn, 16<<10),
		memory: semaphore.NewWeighted(connectionMemory),
		free:   make(chan *call, connectionCalls), ready: make(chan *call, connectionCalls),
	}
}

func (c *connection) serve(ctx context.Context) {
	defer c.conn.Close()
	defer context.AfterFunc(ctx, func() {
		_ = c.conn.SetReadDeadline(time.Unix(1, 0))
		_ = c.conn.SetWriteDeadline(time.Now().Add(closeGrace))
	})()
	defer c.forgetAhead()
	defer c.workers.Wait()
	defer close(c.ready)
	for c.allow(ctx, idleLimit) {
		if _, err := c.input.Peek(markSize); err != nil {
			return
		}
		call := c.vacantCall(ctx)
		if err := c.receive(ctx, call); err != nil {
			call.release()
			return
		}
		c.unanswered.Add(1)
		c.ready <- call
	}
}

// allow sets the time for reading. It looks at ctx afterwards, so that it notices if it has overwritten the deadline of a shutdown.
func (c *connection) allow(ctx context.Context, limit time.Duration) bool {
	_ = c.conn.SetReadDeadline(time.Now().Add(limit))
	return ctx.Err() == nil
}

func (c *connection) vacantCall(ctx context.Context) *call {
	if len(c.free) > 0 || c.made == connectionCalls {
		return <-c.free
	}
	c.made++
	c.workers.Go(func() { c.work(ctx) })
	return &call{server: c.server, connection: c}
}

func (c *connection) work(ctx context.Context) {
	for call := range c.ready {
		reply := call.run()
		c.unanswered.Add(-1)
		if reply != nil {
			c.send(ctx, reply)
		} else {
			_ = c.conn.Close()
		}
		call.release()
		c.free <- call
	}
}

// alone reports whether the client is waiting for only one call.
func (c *connection) alone() bool { return c.unanswered.Load() == 1 }

// receive reads one record into the call.
func (c *connection) receive(ctx context.Context, call *call) error {
	size, last, err := c.readMark()
	if err != nil {
		return err
	}
	room := size
	if !last {
		room = maxRecord
	}
	record := call.reserve(min(room, maxRecord))
	if c.input.Buffered() < room && !c.allow(ctx, stallLimit) {
		return ctx.Err()
	}
	for filled := 0; ; {
		if size > len(record)-filled {
			return errLongRecord
		}
		if _, err := io.ReadFull(c.input, record[filled:filled+size]); err != nil {
			return err
		}
		if filled += size; last {
			call.args = decoder{}
			call.args.Data = record[:filled]
			return nil
		}
		if size, last, err = c.readMark(); err != nil {
			return err
		}
	}
}

func (c *connection) readMark() (size int, last bool, err error) {
	b, err := c.input.Peek(markSize)
	if err != nil {
		return 0, false, err
	}
	mark := binary.BigEndian.Uint32(b)
	_, err = c.input.Discard(markSize)
	return int(mark &^ lastFragment), mark&lastFragment != 0, err
}

// send writes a reply, whose first bytes are left for its mark.
func (c *connection) send(ctx context.Context, reply []byte) {
	binary.BigEndian.PutUint32(reply, lastFragment|uint32(len(reply)-markSize))
	c.sending.Lock()
	defer c.sending.Unlock()
	_ = c.conn.SetWriteDeadline(time.Now().Add(stallLimit))
	if ctx.Err() != nil {
		_ = c.conn.SetWriteDeadline(time.Now().Add(closeGrace))
	}
	if _, err := c.conn.Write(reply); err != nil {
		_ = c.conn.Close()
	}
}
