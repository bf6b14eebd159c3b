package server

import (
	"math"

	"github.com/duet/duet/examples/kv/internal/protocol"
)

// never is a position that the log does not reach.
const never = math.MaxUint64

// heldReplies are the replies of one batch that wait for a commit. The client's further requests wait too.
type heldReplies struct {
	position   uint64 // the log position that must become durable; 0 if nothing is held
	replies    []byte
	splices    []protocol.Splice // all in the last reply
	dependents []dependentReply
}

// A dependentReply is a reply that may be sent only once the log is durable up to its position.
type dependentReply struct {
	start, end int
	position   uint64
	tag        protocol.RequestTag
}

// keptHeld is the largest buffer that a client keeps for its next held batch.
const keptHeld = 256

// noteDependency holds the batch if the reply from start on may not leave yet.
// It reports whether the log is so far behind that the batch should end.
func (c *client) noteDependency(start int) (backlogged bool) {
	log, tx := c.server.Log, c.loop.worker.Tx
	position, wrote, durable := tx.TakeDependency(), tx.TakeWrote(), log.Durable()
	if position <= durable {
		return false
	}
	backlogged = position-durable > log.Backlog()
	switch {
	case log.Always || wrote && log.IsOverdue():
	case backlogged:
		position -= log.Backlog()
	default:
		return false
	}
	c.held.position = max(c.held.position, position)
	c.held.dependents = append(c.held.dependents, dependentReply{start, len(c.loop.worker.Out), position, c.session.RequestTag()})
	return backlogged
}

// release sends the held replies if their commit has succeeded or failed. It reports whether none
// are held any more.
func (c *client) release() bool {
	h, log := &c.held, c.server.Log
	if h.position == 0 {
		return true
	}
	if h.position > log.Durable() {
		if c.closed {
			return false
		}
		wake := c.durable.set(c.conn)
		if wake == nil {
			return false
		}
		durable, err := log.Await(h.position, wake)
		if !durable && err == nil {
			return false
		}
		if c.durable.pending.Store(false); err != nil {
			c.replaceWithFailures(err)
		}
	}
	c.send(h.replies, h.splices)
	*h = heldReplies{replies: reuse(h.replies, keptHeld), dependents: reuse(h.dependents, keptHeld/32)}
	return true
}

// replaceWithFailures puts an error in the place of each held reply that is not durable.
func (c *client) replaceWithFailures(cause error) {
	var out []byte
	h, copied, durable := &c.held, 0, c.server.Log.Durable()
	for _, reply := range h.dependents {
		if reply.position > durable {
			out = c.session.AppendFailure(append(out, h.replies[copied:reply.start]...), reply.tag, cause)
			copied = reply.end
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
