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
	splices []protocol.Splice // all in the last reply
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
	log, tx := c.server.Log, c.loop.worker.Tx
	place, wrote, durable := tx.TakeDependency(), tx.TakeWrote(), log.Durable()
	if place <= durable {
		return false
	}
	backlogged = place-durable > log.Backlog()
	switch {
	case log.Always || wrote && log.IsOverdue():
	case backlogged:
		place -= log.Backlog()
	default:
		return false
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
			c.replaceWithFailures(err)
		}
	}
	c.send(h.replies, h.splices)
	*h = heldReplies{replies: reuse(h.replies, keptHeld), claims: reuse(h.claims, keptHeld/32)}
	return true
}

// replaceWithFailures puts an error in the place of each held reply that is not durable.
func (c *client) replaceWithFailures(cause error) {
	var out []byte
	h, copied, durable := &c.held, 0, c.server.Log.Durable()
	for _, claim := range h.claims {
		if claim.place > durable {
			out = c.session.AppendFailure(append(out, h.replies[copied:claim.start]...), claim.receipt, cause)
			copied = claim.end
		}
	}
	if len(h.splices) > 0 && h.splices[0].At <= copied {
		c.server.Service.Shared.Release(h.splices)
		h.splices = nil
	}
	for i := range h.splices {
		h.splices[i].At += len(out) - copied
	}
	h.replies = append(out, h.replies[copied:]...)
}

func (c *client) dropHeld() {
	c.server.Service.Shared.Release(c.held.splices)
	c.held = heldReplies{}
}
