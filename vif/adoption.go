package vif

import (
	"sync/atomic"

	"github.com/duet/duet/nic"
)

// adoptions tells whether the keeper has given a finisher ports whose streams it has yet to adopt. The finisher's
// stack would refuse frames for those, and their peers would be reset. A message could arrive later than such a frame,
// so the keeper counts its orders in shared memory before it passes the ports on.
type adoptions struct {
	assigned *atomic.Uint32
	adopted  atomic.Uint32
}

func (b *adoptions) pending() bool { return b.assigned.Load() != b.adopted.Load() }

// A pausableLink receives nothing while an adoption is pending.
type pausableLink struct {
	nic.Link
	adoptions *adoptions
}

func (l pausableLink) Queues() []nic.Queue {
	queues := l.Link.Queues()
	for i, q := range queues {
		queues[i] = &pausableQueue{Queue: q, adoptions: l.adoptions}
	}
	return queues
}

type pausableQueue struct {
	nic.Queue
	adoptions *adoptions
	held      []nic.Frame // These frames are valid until the ring is next read.
}

// Receive checks for a pending adoption after it has read the ring, because the keeper may have counted one just
// before a frame arrived.
func (q *pausableQueue) Receive(batch []nic.Frame) (int, error) {
	if len(q.held) == 0 {
		n, err := q.Queue.Receive(batch)
		if err != nil || !q.adoptions.pending() {
			return n, err
		}
		q.held = append(q.held, batch[:n]...)
	}
	if q.adoptions.pending() {
		return 0, nil
	}
	n := copy(batch, q.held)
	q.held = q.held[n:]
	return n, nil
}

// Arm lets the caller sleep while an adoption is pending, because that adoption wakes it.
func (q *pausableQueue) Arm() bool {
	if len(q.held) > 0 {
		return q.adoptions.pending()
	}
	return q.Queue.Arm()
}
