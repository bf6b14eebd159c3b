package tcp

import (
	"errors"
	"os"
	"sync"

	"github.com/duet/duet/internal/system/notify"
	"github.com/duet/duet/nvme/internal/block"
)

// A handle is one opening of a queue. The queue and its connection stay for the next.
type handle struct {
	*queue
	driver *driver
	closed chan struct{}
	once   sync.Once
}

func (d *driver) NewQueue() (block.Queue, error) {
	select {
	case q := <-d.spare:
		return &handle{queue: q, driver: d, closed: make(chan struct{})}, nil
	default:
		return nil, errors.New("every queue is open; close one, or open the device with more")
	}
}

func (h *handle) Wait() error {
	select {
	case <-h.closed:
	case <-h.wakeup:
	}
	select {
	case <-h.closed:
		notify.Send(h.wakeup) // in case we took the wake-up that was meant for the next handle
		return os.ErrClosed
	default:
		return nil
	}
}

func (h *handle) Close() error {
	h.once.Do(func() {
		close(h.closed)
		h.driver.spare <- h.queue
	})
	return nil
}
