package engine

import (
	"sync"
	"time"

	"github.com/duet/duet/internal/tcpip"
)

// A gate is where goroutines wait for one direction of a socket, until a
// deadline. Its methods need the lock that it was made with.
//
// Servers move deadlines on every request. That costs no timer call: the timer
// is set only by a goroutine about to wait, and only if it would fire too late.
type gate struct {
	cond     sync.Cond
	waiting  bool
	deadline tcpip.Instant
	timer    *time.Timer
	timerAt  tcpip.Instant
}

// longPast is a deadline that needs no clock to see that it has passed.
const longPast = tcpip.Instant(0)

func (g *gate) init(lock sync.Locker) {
	g.cond.L, g.deadline, g.timerAt = lock, tcpip.Never, tcpip.Never
}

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

func (g *gate) setDeadline(at tcpip.Instant) {
	g.deadline = at
	if at < g.timerAt {
		g.open()
	}
}

func (g *gate) expired() bool {
	return g.deadline != tcpip.Never && (g.deadline == longPast || g.deadline <= clock())
}

// wait may return early.
func (g *gate) wait() {
	if g.deadline < g.timerAt {
		if g.timer == nil {
			g.timer = stoppedTimer(g.onTimer)
		}
		g.timerAt = g.deadline
		g.timer.Reset(since(g.deadline, clock()))
	}
	g.waiting = true
	g.cond.Wait()
}

func (g *gate) onTimer() {
	g.cond.L.Lock()
	defer g.cond.L.Unlock()
	g.timerAt = tcpip.Never
	g.open()
}

// open wakes the waiters, and reports whether there were any.
func (g *gate) open() bool {
	if !g.waiting {
		return false
	}
	g.waiting = false
	g.cond.Broadcast()
	return true
}

// shut is for a socket that has closed: a timer would keep it in memory.
func (g *gate) shut() {
	if g.timer != nil {
		g.timer.Stop()
		g.timerAt = tcpip.Never
	}
	g.open()
}
