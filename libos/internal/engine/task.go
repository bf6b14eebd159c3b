package engine

import (
	"errors"
	"net"
)

// A Task runs on a loop's own goroutine, without its lock, between receiving and sending.
type Task interface{ Run() }

// TaskFunc makes a Task of a function.
type TaskFunc func()

// Run calls f.
func (f TaskFunc) Run() { f() }

// maxTasks bounds what other goroutines may have waiting for a loop.
const maxTasks = 1 << 20

var errTooManyTasks = errors.New("the event loop has a million calls waiting; slow down until their callbacks run")

// A taskList is filled under the loop's lock while the batch before it runs.
type taskList struct{ filling, running []Task }

func (t *taskList) waiting() bool { return len(t.filling) > 0 }

func (t *taskList) begin() { t.filling, t.running = t.running[:0], t.filling }

func (t *taskList) run() {
	for i, task := range t.running {
		t.running[i] = nil
		task.Run()
	}
}

// Post queues a task. One that is accepted runs, even if the engine then stops.
func (l *Loop) Post(task Task) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.state == stopped:
		return net.ErrClosed
	case len(l.tasks.filling) >= maxTasks:
		return errTooManyTasks
	}
	l.queue(task)
	return nil
}

func (l *Loop) queue(task Task) {
	l.tasks.filling = append(l.tasks.filling, task)
	if l.state == asleep {
		l.signal()
	}
}

// A subscription runs a task when a socket is ready, in place of waking goroutines.
type subscription struct {
	task   Task
	queued bool // until the task next looks at the socket
}

func (s *subscription) fire(l *Loop) {
	if !s.queued && s.task != nil {
		s.queued = true
		l.queue(s.task)
	}
}
