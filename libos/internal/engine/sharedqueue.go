package engine

import (
	"sync"

	"github.com/duet/duet/nic"
)

// maxStagedBytes bounds what one loop has waiting for a shared queue.
const maxStagedBytes = 256 << 10

// shareQueues returns at least one queue for each loop. If the link has fewer, several loops share one.
func shareQueues(queues []nic.Queue, loops int) []nic.Queue {
	if len(queues) >= loops {
		return queues
	}
	locks, shares := make([]sync.Mutex, len(queues)), make([]nic.Queue, loops)
	for i := range shares {
		shares[i] = &queueShare{Queue: queues[i%len(queues)], mu: &locks[i%len(queues)], space: make([]byte, 0, maxStagedBytes), pending: true}
	}
	return shares
}

// A queueShare is one loop's use of a queue that others send on too. It builds
// frames in memory of its own, and copies them to the queue under a lock.
type queueShare struct {
	nic.Queue
	mu      *sync.Mutex
	space   []byte
	staged  []stagedFrame
	sent    int
	pending bool // the device may have yet to take frames
}

type stagedFrame struct {
	data    []byte
	offload nic.Offload
}

func (q *queueShare) Receive(batch []nic.Frame) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.Queue.Receive(batch)
}

func (q *queueShare) Arm() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.Queue.Arm()
}

func (q *queueShare) Stage(size int, offload nic.Offload) []byte {
	start := len(q.space)
	if start+size > cap(q.space) {
		return nil
	}
	q.space = q.space[:start+size]
	q.staged = append(q.staged, stagedFrame{q.space[start:], offload})
	return q.space[start:]
}

func (q *queueShare) Flush() (pending bool, err error) {
	if len(q.staged) == 0 && !q.pending {
		return false, nil // a loop that spins must not keep taking the lock
	}
	q.pending, err = q.flush()
	return q.pending, err
}

func (q *queueShare) flush() (bool, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for ; q.sent < len(q.staged); q.sent++ {
		if frame := q.staged[q.sent]; copy(q.Queue.Stage(len(frame.data), frame.offload), frame.data) == 0 {
			_, err := q.Queue.Flush()
			return true, err
		}
	}
	q.space, q.staged, q.sent = q.space[:0], q.staged[:0], 0
	return q.Queue.Flush()
}
