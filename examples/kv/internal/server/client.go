package server

import (
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/panjf2000/gnet/v2"

	"github.com/duet/duet/examples/kv/internal/protocol"
)

const (
	// batchBytes of requests or replies end a batch, so that the loop's other clients get their turn.
	batchBytes = 256 << 10
	// batchWork does the same for short requests that cost much, such as COPY and KEYS.
	batchWork = 4 << 20
	// keptBuffer is the largest that a loop keeps for its next batch.
	keptBuffer    = 4 << 20
	keptArguments = 64 << 10
	// gnet does not say when a client has read its replies, so a timer looks, less and less often.
	firstLook = 200 * time.Microsecond
	lastLook  = time.Second
)

// A client is a connection. Only its loop touches it, except through its alarms.
type client struct {
	server  *Server
	conn    gnet.Conn
	loop    *loop
	session protocol.Session
	input   input
	held    heldReplies

	durable, look alarm
	more          bool // requests wait for nothing but their turn
	yielding      bool // and that turn has been asked for
	nextLook      time.Duration
	unread        int  // at the last look
	finishing     bool // no more requests are taken
	serving       bool
	closed        bool
}

// An alarm brings a client's loop back to it. However often it is set, it rings once.
type alarm struct {
	pending atomic.Bool
	ring    func()
}

// set returns a function for any goroutine to call, or nil if one has that task already.
func (a *alarm) set(conn gnet.Conn) (ring func()) {
	if a.pending.Swap(true) {
		return nil
	}
	if a.ring == nil {
		a.ring = func() {
			a.pending.Store(false)
			_ = conn.Wake(nil) // fails only when the server has stopped
		}
	}
	return a.ring
}

// serve does what can be done now, and says whether the connection stays open.
func (c *client) serve(fresh []byte) (open bool) {
	if c.closed {
		return false
	}
	c.serving, c.more = true, false
	defer func() { c.serving = false }()
	in, used := c.input.join(fresh, &c.loop.joined), 0
	if c.release() && len(in) > 0 && !c.finishing && !c.server.leaving.Load() && c.isReading() {
		used, c.more = c.batch(in)
		c.more = c.more && c.held.place == 0
		if c.more {
			c.yield()
		}
	}
	if c.finishing || c.closed {
		c.input.drop(c.server)
		return c.held.place != 0 && !c.closed
	}
	if c.input.keep(in, used); !c.input.withinLimits(c.session, c.server) {
		c.input.drop(c.server)
		slog.Warn("disconnected a client with too many requests waiting; it should read its replies, or send less at once",
			"client", c.conn.RemoteAddr(), "bytes", len(in)-used+c.session.Queued())
		c.finishing = true
		return false
	}
	return true
}

// yield lets the loop's other clients go first.
func (c *client) yield() {
	if !c.yielding {
		c.yielding = true
		_ = c.conn.Wake(func(gnet.Conn, error) error { // fails only when the server has stopped
			c.yielding = false
			if c.more && !c.closed {
				c.yield()
			}
			return nil
		})
	}
}

// isReading tells whether the client keeps up with its replies. If not, it arranges another look.
func (c *client) isReading() bool {
	unread := c.conn.OutboundBuffered()
	if limits := &c.server.Limits; unread == 0 || unread <= min(limits.Unread, limits.AllUnread/int(c.server.Service.Open.Load())) {
		c.nextLook = 0
		return true
	}
	if ring := c.look.set(c.conn); ring != nil {
		if unread >= c.unread {
			c.nextLook *= 2
		}
		c.nextLook, c.unread = min(max(c.nextLook, firstLook), lastLook), unread
		time.AfterFunc(c.nextLook, ring)
	}
	return false
}

// batch answers requests with one write. If there is more, it stopped before they ran out.
func (c *client) batch(in []byte) (used int, more bool) {
	w, log := c.loop.worker, c.server.Log
	w.Tx.StartBatch()
	var requests int64
	for used < len(in) && !w.Hangup && !more {
		start := len(w.Out)
		n := c.session.Execute(w, in[used:])
		if n == 0 {
			break
		}
		used += n
		requests++
		backlogged := log != nil && c.noteDependency(start)
		more = used < len(in) && (used >= batchBytes || len(w.Out) >= batchBytes || w.Tx.Work() >= batchWork || backlogged)
	}
	w.Requests.Add(requests)
	c.finishing, w.Hangup, w.Ahead = w.Hangup, false, nil
	if c.held.place == 0 {
		c.write(w.Out)
	} else {
		c.held.replies = append(c.held.replies, w.Out...)
		c.release()
	}
	w.Out, w.Scratch = reuse(w.Out, keptBuffer), reuse(w.Scratch, keptBuffer)
	w.Args = reuse(w.Args, keptArguments)
	if used >= smallInput {
		clear(w.Args[:cap(w.Args)]) // or they would keep a large input alive
		clear(w.AheadRoom[:])
	}
	return used, more
}

func reuse[T any](buffer []T, limit int) []T {
	if cap(buffer) > limit {
		return nil
	}
	return buffer[:0]
}

func (c *client) write(replies []byte) {
	if len(replies) > 0 {
		if _, err := c.conn.Write(replies); err != nil {
			c.finishing = true
		}
	}
}

// close carries out the requests that were waiting when the client hung up or
// half-closed, as they would have been had they not had to wait. Once a reply
// is not durable, neither it nor a later one can be sent.
func (c *client) close() {
	c.closed = true
	if c.serving { // gnet closes from within a write that fails
		return
	}
	defer c.input.drop(c.server)
	answering := c.release()
	for in := c.input.join(nil, nil); len(in) > 0 && !c.finishing && !c.server.leaving.Load(); {
		if c.conn.OutboundBuffered() > protocol.MaxReply {
			return
		}
		if !answering {
			c.held = heldReplies{place: never}
		}
		used, more := c.batch(in)
		if in, answering = in[used:], c.held.place == 0; !more || !answering && c.server.Log.End()-c.server.Log.Durable() > protocol.MaxRequest {
			return
		}
	}
}
