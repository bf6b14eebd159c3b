package vif

import (
	"sync/atomic"

	"github.com/duet/duet/nic"
)

// A backlog tells whether a finisher has been given ports whose streams it has yet to adopt.
// It would refuse their frames, and so have their peers reset. A message could come later than
// those frames, so the keeper counts in shared memory, before it passes the ports on.
type backlog struct {
	assigned *atomic.Uint32
	adopted  atomic.Uint32
}

func (b *backlog) exists() bool { return b.assigned.Load() != b.adopted.Load() }

// A gatedLink receives nothing while there is a backlog.
type gatedLink struct {
	nic.Link
	backlog *backlog
}

func (l gatedLink) Queues() []nic.Queue {
	queues := l.Link.Queues()
	for i, q := range queues {
		queues[i] = &gatedQueue{Queue: q, backlog: l.backlog}
	}
	return queues
}

type gatedQueue struct {
	nic.Queue
	backlog *backlog
	held    []nic.Frame // valid until the ring is next read
}

// Receive looks at the backlog after it has read the ring, since a frame may follow the count closely.
func (q *gatedQueue) Receive(batch []nic.Frame) (int, error) {
	if len(q.held) == 0 {
		n, err := q.Queue.Receive(batch)
		if err != nil || !q.backlog.exists() {
			return n, err
		}
		q.held = append(q.held, batch[:n]...)
	}
	if q.backlog.exists() {
		return 0, nil
	}
	n := copy(batch, q.held)
	q.held = q.held[n:]
	return n, nil
}

// Arm lets the caller sleep through a backlog, since the adoption that ends one wakes it.
func (q *gatedQueue) Arm() bool {
	if len(q.held) > 0 {
		return q.backlog.exists()
	}
	return q.Queue.Arm()
}
