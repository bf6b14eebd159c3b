package finisher

import (
	"github.com/duet/duet/internal/system/notify"
	"github.com/duet/duet/nic"
)

// waiters merge the readiness of a link's queues into one channel.
type waiters struct {
	queues []nic.Queue
	armed  []chan struct{}
	woken  chan struct{}
	failed chan error
}

func newWaiters(queues []nic.Queue) *waiters {
	w := &waiters{queues: queues, woken: make(chan struct{}, 1), failed: make(chan error, len(queues))}
	for _, q := range queues {
		armed := make(chan struct{}, 1)
		w.armed = append(w.armed, armed)
		go w.watch(q, armed)
	}
	return w
}

func (w *waiters) watch(q nic.Queue, armed <-chan struct{}) {
	for range armed {
		if err := q.Wait(); err != nil {
			w.failed <- err
			return
		}
		notify.Send(w.woken)
	}
}

// arm reports false if a queue has frames already.
func (w *waiters) arm() bool {
	for i, q := range w.queues {
		if !q.Arm() {
			return false
		}
		notify.Send(w.armed[i])
	}
	return true
}

// stop lets the goroutines end, which they do at the latest when the link is closed.
func (w *waiters) stop() {
	for _, armed := range w.armed {
		close(armed)
	}
}
