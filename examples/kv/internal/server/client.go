package server

import (
	"log/slog"
	"sync/atomic"

	"github.com/panjf2000/gnet/v2"

	"github.com/duet/duet/examples/kv/internal/protocol"
)

const (
	// batchBytes of requests or replies end a batch, so that the loop's other clients get their turn.
	batchBytes = 256 << 10
	// batchWork does the same for short requests that cost much, such as COPY and KEYS.
	batchWork = 4 << 20
	// keptBuffer is the largest that a loop keeps for its next batch.
	keptBuffer    = protocol.MaxCopied
	keptArguments = 64 << 10
)

// A client is a connection. Only its event loop touches it. Other goroutines use its wakeups.
type client struct {
	server  *Server
	conn    gnet.Conn
	loop    *loop
	session protocol.Session
	listing *protocol.Listing
	input   input
	held    heldReplies
	charge  unreadCharge
	output

	durable, poll wakeup
	more          bool // there is work left that can be done at once
	yielding      bool // the loop has been asked to come back for it
	finishing     bool // no more requests are taken
	serving       bool
	closed        bool
}

// A wakeup makes a client's event loop serve it again. At most one is pending at a time.
type wakeup struct {
	pending atomic.Bool
	wake    func()
}

// set returns the function that wakes the client, for any goroutine to call. It returns nil if a
// wakeup is pending already.
func (a *wakeup) set(conn gnet.Conn) (wake func()) {
	if a.pending.Swap(true) {
		return nil
	}
	if a.wake == nil {
		a.wake = func() {
			a.pending.Store(false)
			_ = conn.Wake(nil) // fails only when the server has stopped
		}
	}
	return a.wake
}

// serve does what can be done now, and says whether the connection stays open.
func (c *client) serve(fresh []byte) (open bool) {
	if c.closed {
		return false
	}
	if c.server.unread.victim.Load() == c {
		slog.Warn("disconnected a client that left its replies unread; it should read them sooner, or --max-unread should be larger", "client", c.conn.RemoteAddr())
		c.abort()
		return false
	}
	c.serving, c.more = true, false
	defer func() { c.serving = false }()
	if c.queue != nil {
		c.feed()
	}
	in, used := c.input.join(fresh, &c.loop.joined), 0
	if c.release() && len(in) > 0 && !c.finishing && !c.server.leaving.Load() && c.mayRunRequests() {
		used, c.more = c.batch(in)
		c.more = c.more && c.held.position == 0
		if c.more {
			c.yield()
		}
	}
	if c.closed || c.discarding {
		c.input.drop(c.server)
		c.dropOutput()
		return false
	}
	if unread := c.trackUnread(); c.finishing {
		c.input.drop(c.server)
		return c.held.position != 0 || unread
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

// batch runs requests and answers them with one write. It reports more if it stopped before the requests ran out.
func (c *client) batch(in []byte) (used int, more bool) {
	w, log, replyBytes := c.loop.worker, c.server.Log, c.server.batchReplyBytes()
	w.Tx.StartBatch()
	w.Serving = c.listing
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
		more = used < len(in) && (used >= batchBytes || w.Size() >= replyBytes || w.Tx.Work() >= batchWork || backlogged)
	}
	w.Requests.Add(requests)
	c.listing.Update(w.Store.Seconds(), c.session.State())
	c.finishing, w.Hangup, w.Ahead = w.Hangup, false, nil
	if c.held.position == 0 {
		c.send(w.Out, w.TakeSplices())
	} else {
		c.held.replies, c.held.splices = append(c.held.replies, w.Out...), w.TakeSplices()
		c.release()
	}
	w.Out, w.Scratch = reuse(w.Out, keptBuffer), reuse(w.Scratch, keptBuffer)
	w.Args = reuse(w.Args, keptArguments)
	if used >= smallInput {
		clear(w.Args[:cap(w.Args)]) // otherwise they would keep a large input alive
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

// close carries out the requests that were still waiting when the client closed
// or half-closed its connection. Once a reply is not durable, neither it nor a
// later one can be sent. If the connection is broken, none can.
func (c *client) close(broken bool) {
	c.closed, c.discarding = true, c.discarding || broken
	if c.serving { // gnet closes from within a write that fails
		return
	}
	defer c.input.drop(c.server)
	defer c.dropOutput()
	answering, counted, until := c.release(), 0, c.sent+protocol.MaxReply
	c.sendRest(&counted)
	for in := c.input.join(nil, nil); len(in) > 0 && !c.finishing && !c.server.leaving.Load() && c.sent <= until; {
		if !answering {
			c.dropHeld()
			c.held.position = never
		}
		used, more := c.batch(in)
		c.sendRest(&counted)
		if in, answering = in[used:], c.held.position == 0; !more || !answering && c.server.Log.End()-c.server.Log.Durable() > protocol.MaxRequest {
			return
		}
	}
}

// sendRest hands the whole queue to a closing connection, or resets it if closed
// connections hold too much. Of the connection's buffer, counted bytes are accounted for.
func (c *client) sendRest(counted *int) {
	for !c.discarding {
		if buffered := c.conn.OutboundBuffered(); buffered > *counted+smallOutput {
			if !c.server.lingerFor(int64(buffered - *counted)) {
				c.discarding = true
				_ = c.conn.SetLinger(0) // fails only if the connection is closed already
			}
			*counted = buffered
		}
		if c.queue == nil {
			return
		}
		c.writePiece()
	}
	for c.queue != nil {
		c.writePiece() // only counts them
	}
}
