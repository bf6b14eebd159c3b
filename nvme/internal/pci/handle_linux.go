package pci

import (
	"fmt"
	"os"
	"syscall"

	"github.com/duet/duet/internal/system/fdwait"
	"github.com/duet/duet/nvme/internal/block"
)

// A handle is one opening of a queue.
type handle struct {
	*queue
	waiter *fdwait.Waiter
	closed bool // guarded by the queue's mu
}

func (d *driver) NewQueue() (block.Queue, error) {
	for _, q := range d.queues {
		if h, err := q.take(); h != nil || err != nil {
			return h, err
		}
	}
	return nil, fmt.Errorf("%w: all %d queues are open; close one", syscall.EBUSY, len(d.queues))
}

// take returns nil for a queue that is taken.
func (q *queue) take() (block.Queue, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.taken {
		return nil, nil
	}
	waiter, err := fdwait.New(int(q.wakeup))
	if err != nil {
		return nil, err
	}
	q.taken = true
	return &handle{queue: q, waiter: waiter}, nil
}

func (h *handle) Arm() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return true // Wait returns at once
	}
	if h.hasWork() {
		return false
	}
	// What completes after the second look signals the eventfd again.
	h.wakeup.reset()
	h.armed = true
	return h.waiter.Arm() && !h.hasWork()
}

func (q *queue) hasWork() bool {
	if len(q.ended) > 0 {
		return true
	}
	if !q.live {
		return false
	}
	_, _, ok := q.ring.peek()
	return ok || !q.interrupts && q.open > 0
}

func (h *handle) Wait() error {
	if h.waiter.Wait() != nil {
		return os.ErrClosed
	}
	return nil
}

func (h *handle) Close() error {
	h.mu.Lock()
	if h.closed {
		h.mu.Unlock()
		return os.ErrClosed
	}
	h.closed, h.taken, h.armed = true, false, false
	h.mu.Unlock()
	return h.waiter.Close()
}
