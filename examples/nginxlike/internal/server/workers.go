package server

import (
	"sync"
	"sync/atomic"
)

// maxIdleWorkers bounds the goroutines that wait for a connection.
const maxIdleWorkers = 256

// A crew reuses goroutines, so that a short connection pays neither for buffers nor for a stack to grow.
type crew struct {
	handoff   chan *conn
	idle      atomic.Int32
	dismissed chan struct{}
	dismiss   func()
}

func newCrew() crew {
	dismissed := make(chan struct{})
	return crew{handoff: make(chan *conn), dismissed: dismissed, dismiss: sync.OnceFunc(func() { close(dismissed) })}
}

func (w *crew) serve(c *conn) {
	select {
	case w.handoff <- c:
	default:
		go w.work(c)
	}
}

func (w *crew) work(c *conn) {
	for session := newSession(); c != nil; c = w.await() {
		c.serve(session)
	}
}

// await returns nil if the worker is not needed.
func (w *crew) await() *conn {
	defer w.idle.Add(-1)
	if w.idle.Add(1) > maxIdleWorkers {
		return nil
	}
	select {
	case c := <-w.handoff:
		return c
	case <-w.dismissed:
		return nil
	}
}
