package server

import (
	"bytes"
	"time"

	"github.com/duet/duet/examples/kv/internal/protocol"
)

const (
	// smallOutput is what any client may leave unread without being counted.
	smallOutput = 64 << 10
	// pieceBytes is the most of a queued reply that one write hands to the connection.
	pieceBytes = 256 << 10
	// gnet does not say when a client has read its replies, so a timer polls, less and less often.
	firstPoll = 200 * time.Microsecond
	lastPoll  = time.Second
)

// An output is the state of a client's replies on their way to the connection.
type output struct {
	queue *replyQueue // nil unless a large reply is being sent
	// sent counts the bytes given to the connection, and taken those that had left its buffer at the last poll.
	sent, taken int64
	nextPoll    time.Duration
	discarding  bool // nothing more can be sent
}

// A replyQueue holds replies that are too large to be copied into the
// connection's buffer at once. The client's further requests wait for it.
type replyQueue struct {
	pieces  [][]byte
	splices []protocol.Splice
	owned   int // the bytes that are not shared values
}

// newReplyQueue takes over the splices, and a buffer of replies that is too large for its owner to reuse.
func newReplyQueue(replies []byte, splices []protocol.Splice) *replyQueue {
	if cap(replies) <= keptBuffer {
		replies = bytes.Clone(replies)
	}
	q, start := &replyQueue{splices: splices, owned: cap(replies)}, 0
	for _, splice := range splices {
		q.pieces, start = append(q.pieces, replies[start:splice.At], splice.Value.Bytes), splice.At
	}
	q.pieces = append(q.pieces, replies[start:])
	return q
}

// next removes and returns up to pieceBytes.
func (q *replyQueue) next() []byte {
	piece := q.pieces[0]
	if len(piece) > pieceBytes {
		q.pieces[0] = piece[pieceBytes:]
		return piece[:pieceBytes]
	}
	q.pieces = q.pieces[1:]
	return piece
}

// send writes a batch's replies, or queues them if they are large.
func (c *client) send(replies []byte, splices []protocol.Splice) {
	if len(splices) == 0 && len(replies) <= protocol.MaxCopied {
		c.write(replies)
		return
	}
	c.queue = newReplyQueue(replies, splices)
	c.feed()
}

func (c *client) write(replies []byte) {
	c.sent += int64(len(replies))
	if len(replies) > 0 && !c.discarding {
		if _, err := c.conn.Write(replies); err != nil {
			c.finishing, c.discarding = true, true
		}
	}
}

// feed tops up the connection's buffer from the queue, for one turn.
func (c *client) feed() {
	for until := c.sent + int64(c.server.Limits.Unread); c.queue != nil && c.sent < until && c.conn.OutboundBuffered() <= c.server.unreadShare(); {
		c.writePiece()
	}
}

func (c *client) writePiece() {
	if c.write(c.queue.next()); len(c.queue.pieces) == 0 {
		c.dropQueue()
	}
}

func (c *client) dropQueue() {
	if c.queue != nil {
		c.server.Service.Shared.Release(c.queue.splices)
		c.queue = nil
	}
}

// mayRunRequests reports whether there is room for more replies. If not, the client is served again later.
func (c *client) mayRunRequests() bool {
	buffered := c.conn.OutboundBuffered()
	if c.queue == nil && (buffered == 0 || buffered <= c.server.unreadShare()) && c.server.unread.victim.Load() == nil {
		return true
	}
	c.pollLater(buffered)
	return false
}

// trackUnread counts what the client has yet to read against the server's
// bound, and arranges to look again until that is little. It reports whether any is left.
func (c *client) trackUnread() bool {
	buffered := c.conn.OutboundBuffered()
	size := buffered + cap(c.held.replies)
	if c.queue != nil {
		size += c.queue.owned
	}
	counted := size > smallOutput || c.queue != nil || len(c.held.splices) > 0
	if counted {
		c.server.chargeUnread(c, int64(size))
	} else if c.charge.element != nil {
		c.server.forgetUnread(c)
	}
	switch {
	case buffered > 0 && (counted || c.finishing):
		c.pollLater(buffered)
	case c.queue != nil:
		c.more = true
		c.yield()
	}
	return buffered > 0 || c.queue != nil
}

// pollLater has the client served again. The pause grows while the client reads nothing.
func (c *client) pollLater(buffered int) {
	wake := c.poll.set(c.conn)
	if wake == nil {
		return
	}
	if taken := c.sent - int64(buffered); taken == c.taken {
		c.nextPoll *= 2
	} else {
		c.nextPoll, c.taken = c.nextPoll/4, taken
	}
	c.nextPoll = min(max(c.nextPoll, firstPoll), lastPoll)
	time.AfterFunc(c.nextPoll, wake)
}

// abort makes the coming close a reset. That frees the buffers, and tells the client that its replies are not whole.
func (c *client) abort() {
	c.finishing, c.discarding = true, true
	_ = c.conn.SetLinger(0) // fails only if the connection is closed already
}

// dropOutput frees all that a closed connection had yet to send.
func (c *client) dropOutput() {
	c.dropQueue()
	c.dropHeld()
	if c.charge.element != nil {
		c.server.forgetUnread(c)
	}
}
