package engine

import (
	"sync"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/duet/duet/internal/system/fifo"
	"github.com/duet/duet/tcpip"
)

// A waiter is the condition variable on which the goroutines of one [waitQueue] block, and its deadline timer.
type waiter struct {
	cond     sync.Cond
	sleepers int
	ready    bool        // it is in its pool's ready queue, and has not been woken since
	timer    *time.Timer // a waiter that has a timer stays with its waitQueue
	timerAt  tcpip.Instant
	_        cpu.CacheLinePad // the next waiter in memory may belong to another loop
}

func (w *waiter) wake() {
	w.ready = false
	w.cond.Broadcast()
}

// maxSpareWaiters bounds the unused waiters that a pool keeps.
const maxSpareWaiters = 1 << 12

// A waiterPool reuses the condition variables on which Read, Write and Accept block, so that an idle connection
// holds none. All its waiters use one lock.
type waiterPool struct {
	lock  sync.Locker
	spare []*waiter
	// While deferring is set, wake-ups are collected in ready, and the loop makes them later. Each one takes
	// the lock of Go's scheduler, which stays in this core's cache if they come together.
	deferring bool
	ready     fifo.Queue[*waiter] // holds a waiter once, however many frames its socket got
}

// wakeAll makes the deferred wake-ups.
func (p *waiterPool) wakeAll() { p.wakeOldest(p.ready.Len()) }

// wakeOldest makes up to n deferred wake-ups, and reports whether they had any goroutine to wake.
func (p *waiterPool) wakeOldest(n int) (woke bool) {
	for range min(n, p.ready.Len()) {
		woke = p.wakeFirst() || woke
	}
	return woke
}

// wakeFirst makes the oldest deferred wake-up, and reports whether that still had a goroutine to wake.
func (p *waiterPool) wakeFirst() bool {
	if p.ready.Len() == 0 {
		return false
	}
	w := p.ready.Pop()
	if !w.ready {
		return false
	}
	w.wake()
	return true
}

// wakeOrDefer wakes q's goroutines now, or later if wake-ups are being deferred. It reports whether it woke any now.
func (p *waiterPool) wakeOrDefer(q *waitQueue) bool {
	if !p.deferring {
		return q.wake()
	}
	if w := q.waiter; q.waiting && w != nil && w.sleepers > 0 && !w.ready {
		w.ready = true
		p.ready.Push(w)
	}
	q.waiting = false
	return false
}

func (p *waiterPool) get() *waiter {
	last := len(p.spare) - 1
	if last < 0 {
		return &waiter{cond: sync.Cond{L: p.lock}, timerAt: tcpip.Never}
	}
	w := p.spare[last]
	p.spare[last], p.spare = nil, p.spare[:last]
	return w
}

func (p *waiterPool) put(w *waiter) {
	if len(p.spare) < maxSpareWaiters {
		p.spare = append(p.spare, w)
	}
}
