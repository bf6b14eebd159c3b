package server

import (
	"sync"
	"sync/atomic"
)

// maxIdleWorkers bounds the goroutines that wait for a connection.
const maxIdleWorkers = 256

// A workerPool reuses goroutines and their sessions, so a short connection allocates no buffers
// and grows no stack.
type workerPool struct {
	handoff chan *conn
	idle    atomic.Int32
	stopped chan struct{}
	stop    func()
}

func newWorkerPool() workerPool {
	stopped := make(chan struct{})
	return workerPool{handoff: make(chan *conn), stopped: stopped, stop: sync.OnceFunc(func() { close(stopped) })}
}

func (w *workerPool) serve(c *conn) {
	select {
	case w.handoff <- c:
	default:
		go w.work(c)
	}
}

func (w *workerPool) work(c *conn) {
	for session := newSession(); c != nil; c = w.await() {
		c.serve(session)
	}
}

// await returns nil if the worker is not needed.
func (w *workerPool) await() *conn {
	defer w.idle.Add(-1)
	if w.idle.Add(1) > maxIdleWorkers {
		return nil
	}
	select {
	case c := <-w.handoff:
		return c
	case <-w.stopped:
		return nil
	}
}
