package engine

import (
	"sync"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/duet/duet/internal/system/fifo"
	"github.com/duet/duet/tcpip"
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
	ready    bool        // it is in its lobby's queue, and has not been woken since
	timer    *time.Timer // once it has one, the room stays with its gate
	timerAt  tcpip.Instant
	_        cpu.CacheLinePad // its neighbour in memory may be another loop's
}

func (r *waitingRoom) wake() {
	r.ready = false
	r.cond.Broadcast()
}

// maxSpareRooms bounds the rooms that a lobby keeps.
const maxSpareRooms = 1 << 12

// A lobby lends rooms to the gates that one lock guards.
type lobby struct {
	lock  sync.Locker
	spare []*waitingRoom
	// While gathering is set, wake-ups wait in ready for the loop to make them. Each takes
	// the lock of Go's scheduler, which stays in this core's cache if they come together.
	gathering bool
	ready     fifo.Queue[*waitingRoom] // each once, however many frames it has
}

// wakeAll reports whether any room was ready.
func (b *lobby) wakeAll() (woke bool) {
	for b.ready.Len() > 0 {
		woke = b.wakeFirst() || woke
	}
	return woke
}

// wakeFirst takes the room that has been ready for longest, and reports whether it had a goroutine to wake.
func (b *lobby) wakeFirst() bool {
	if b.ready.Len() == 0 {
		return false
	}
	room := b.ready.Pop()
	if !room.ready {
		return false
	}
	room.wake()
	return true
}

// open is that of g, unless wake-ups are being gathered. It reports whether it woke a goroutine.
func (b *lobby) open(g *gate) bool {
	if !b.gathering {
		return g.open()
	}
	if room := g.room; g.waiting && room != nil && room.sleepers > 0 && !room.ready {
		room.ready = true
		b.ready.Push(room)
	}
	g.waiting = false
	return false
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
	room.sleepers--
	if room.sleepers == 0 && room.timer == nil {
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
	waited, room := g.waiting, g.room
	g.waiting = false
	if room == nil || !waited && !room.ready {
		return false
	}
	room.wake()
	return room.sleepers > 0
}

// shut is for a socket that has closed: a timer would keep it in memory.
func (g *gate) shut() {
	if room := g.room; room != nil && room.timer != nil {
		room.timer.Stop()
		room.timerAt = tcpip.Never
	}
	g.open()
}
