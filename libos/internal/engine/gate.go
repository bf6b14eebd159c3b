package engine

import (
	"sync"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/duet/duet/internal/tcpip"
)

// A gate is where goroutines wait for one direction of a socket, until a
// deadline. Its methods need the lock of its lobby.
//
// Servers move deadlines on every request. That costs no timer call: the timer
// is set only by a goroutine about to wait, and only if it would fire too late.
type gate struct {
	deadline tcpip.Instant
	room     *waitingRoom // nil while it has no use for one, as in most idle connections
	waiting  bool
}

// A waitingRoom is what a gate needs for goroutines to wait at it.
type waitingRoom struct {
	cond     sync.Cond
	sleepers int
	timer    *time.Timer // once it has one, the room stays with its gate
	timerAt  tcpip.Instant
	_        cpu.CacheLinePad // its neighbour in memory may be another loop's
}

// maxSpareRooms bounds the rooms that a lobby keeps.
const maxSpareRooms = 1 << 12

// A lobby lends rooms to the gates that one lock guards.
type lobby struct {
	lock      sync.Locker
	spare     []*waitingRoom
	gathering bool
	called    []*waitingRoom // each once, however many frames it has
}

// gather holds back wake-ups until wakeGathered, which must come before the lock is given up.
// Each takes the lock of Go's scheduler, which stays in this core's cache if they come together.
func (b *lobby) gather() { b.gathering = true }

func (b *lobby) wakeGathered() {
	for _, room := range b.called {
		room.cond.Broadcast()
	}
	clear(b.called)
	b.called, b.gathering = b.called[:0], false
}

// open is that of g, unless wake-ups are being gathered.
func (b *lobby) open(g *gate) bool {
	if !b.gathering || !g.waiting || g.room == nil {
		return g.open()
	}
	g.waiting, b.called = false, append(b.called, g.room)
	return true
}

func (b *lobby) lend() *waitingRoom {
	last := len(b.spare) - 1
	if last < 0 {
		return &waitingRoom{cond: sync.Cond{L: b.lock}, timerAt: tcpip.Never}
	}
	room := b.spare[last]
	b.spare[last], b.spare = nil, b.spare[:last]
	return room
}

func (b *lobby) takeBack(room *waitingRoom) {
	if len(b.spare) < maxSpareRooms {
		b.spare = append(b.spare, room)
	}
}

// longPast is a deadline that needs no clock to see that it has passed.
const longPast = tcpip.Instant(0)

func newGate() gate { return gate{deadline: tcpip.Never} }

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
	if g.room != nil && at < g.room.timerAt {
		g.open()
	}
}

func (g *gate) expired() bool {
	return g.deadline != tcpip.Never && (g.deadline == longPast || g.deadline <= clock())
}

// wait may return early.
func (g *gate) wait(b *lobby) {
	if g.room == nil {
		g.room = b.lend()
	}
	room := g.room
	if g.deadline < room.timerAt {
		if room.timer == nil {
			room.timer = stoppedTimer(func() { g.onTimer(room) })
		}
		room.timerAt = g.deadline
		room.timer.Reset(since(g.deadline, clock()))
	}
	g.waiting = true
	room.sleepers++
	room.cond.Wait()
	if room.sleepers--; room.sleepers == 0 && room.timer == nil {
		g.room = nil
		b.takeBack(room)
	}
}

func (g *gate) onTimer(room *waitingRoom) {
	room.cond.L.Lock()
	defer room.cond.L.Unlock()
	room.timerAt = tcpip.Never
	g.open()
}

// open wakes the waiters, and reports whether there were any.
func (g *gate) open() bool {
	if !g.waiting {
		return false
	}
	if g.waiting = false; g.room != nil {
		g.room.cond.Broadcast()
	}
	return true
}

// shut is for a socket that has closed: a timer would keep it in memory.
func (g *gate) shut() {
	if room := g.room; room != nil && room.timer != nil {
		room.timer.Stop()
		room.timerAt = tcpip.Never
	}
	g.open()
}
