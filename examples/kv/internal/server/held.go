package server

import (
	"math"

	"github.com/duet/duet/examples/kv/internal/protocol"
)

// never is a place that the log does not reach.
const never = math.MaxUint64

// heldReplies are one batch's, waiting for the disk. The client's further requests wait too.
type heldReplies struct {
	place   uint64 // in the log; 0 if nothing is held
	replies []byte
	claims  []claim
}

// A claim is a reply that is true only once the log is durable up to place.
type claim struct {
	start, end int
	place      uint64
	receipt    protocol.Receipt
}

// keptHeld is the largest buffer that a client keeps for its next held batch.
const keptHeld = 256

// noteDependency holds the batch if the reply from start on may not leave yet.
// It reports whether the log is so far behind that the batch should end.
func (c *client) noteDependency(start int) (backlogged bool) {
	log := c.server.Log
	place, durable := c.loop.worker.Tx.TakeDependency(), log.Durable()
	if place <= durable {
		return false
	}
	if backlogged = place-durable > log.Backlog(); !log.Always {
		if !backlogged {
			return false
		}
		place -= log.Backlog()
	}
	c.held.place = max(c.held.place, place)
	c.held.claims = append(c.held.claims, claim{start, len(c.loop.worker.Out), place, c.session.Receipt()})
	return backlogged
}

// release sends the held replies if their fate is known, and reports whether none are left.
func (c *client) release() bool {
	h, log := &c.held, c.server.Log
	if h.place == 0 {
		return true
	}
	if h.place > log.Durable() {
		if c.closed {
			return false
		}
		wake := c.durable.set(c.conn)
		if wake == nil {
			return false
		}
		durable, err := log.Await(h.place, wake)
		if !durable && err == nil {
			return false
		}
		if c.durable.pending.Store(false); err != nil {
			h.replies = c.withFailures(err)
		}
	}
	c.write(h.replies)
	*h = heldReplies{replies: reuse(h.replies, keptHeld), claims: reuse(h.claims, keptHeld/32)}
	return true
}

// withFailures returns the held replies, with an error for each that is not durable.
func (c *client) withFailures(cause error) (out []byte) {
	copied, durable := 0, c.server.Log.Durable()
	for _, claim := range c.held.claims {
		if claim.place > durable {
			out = c.session.AppendFailure(append(out, c.held.replies[copied:claim.start]...), claim.receipt, cause)
			copied = claim.end
		}
	}
	return append(out, c.held.replies[copied:]...)
}
