package engine

import (
	"time"

	"github.com/duet/duet/tcpip"
)

// A waitQueue holds the goroutines that wait to read, to write or to accept on one socket, and their deadline.
// Its methods need the lock that its [waiterPool] names.
//
// Servers move their deadlines on every request, so that must cost no timer call. Only a goroutine that is
// about to wait sets the timer, and only if the timer would otherwise fire too late.
type waitQueue struct {
	deadline tcpip.Instant
	waiter   *waiter // nil while nobody waits and no timer was needed, as in most idle connections
	waiting  bool
	// signalled is set by each event from the network, for callers that wait as on an edge-triggered epoll.
	signalled bool
}

// longPast is a deadline that needs no clock to see that it has passed.
const longPast = tcpip.Instant(0)

func newWaitQueue() waitQueue { return waitQueue{deadline: tcpip.Never} }

// deadlineOf converts a deadline of package net.
func deadlineOf(t time.Time) tcpip.Instant {
	if t.IsZero() {
		return tcpip.Never
	}
	if t != t.Round(0) { // != is how to tell that t has a monotonic reading
		return max(tcpip.Instant(t.Sub(epoch)), longPast)
	}
	left := time.Until(t)
	if left <= 0 {
		return longPast
	}
	now := clock()
	return now + min(tcpip.Instant(left), tcpip.Never-now)
}

func (q *waitQueue) setDeadline(at tcpip.Instant) {
	q.deadline = at
	if q.waiter != nil && at < q.waiter.timerAt {
		q.wake()
	}
}

func (q *waitQueue) expired() bool {
	return q.deadline != tcpip.Never && (q.deadline == longPast || q.deadline <= clock())
}

// wait releases the lock while it blocks. It may return early, so the caller checks its condition again.
func (q *waitQueue) wait(pool *waiterPool) {
	if q.waiter == nil {
		q.waiter = pool.get()
	}
	w := q.waiter
	if q.deadline < w.timerAt {
		if w.timer == nil {
			w.timer = stoppedTimer(func() { q.onTimer(w) })
		}
		w.timerAt = q.deadline
		w.timer.Reset(since(q.deadline, clock()))
	}
	q.waiting = true
	w.sleepers++
	w.cond.Wait()
	w.sleepers--
	if w.sleepers == 0 && w.timer == nil {
		q.waiter = nil
		pool.put(w)
	}
}

func (q *waitQueue) onTimer(w *waiter) {
	w.cond.L.Lock()
	defer w.cond.L.Unlock()
	w.timerAt = tcpip.Never
	q.wake()
}

// wake wakes the waiting goroutines, and reports whether there were any.
func (q *waitQueue) wake() bool {
	waited, w := q.waiting, q.waiter
	q.waiting = false
	if w == nil || !waited && !w.ready {
		return false
	}
	w.wake()
	return w.sleepers > 0
}

// close wakes the waiting goroutines and stops the timer, which would keep a closed socket in memory.
func (q *waitQueue) close() {
	if w := q.waiter; w != nil && w.timer != nil {
		w.timer.Stop()
		w.timerAt = tcpip.Never
	}
	q.wake()
}
