package engine

import (
	"github.com/duet/duet/internal/system/notify"
	"github.com/duet/duet/tcpip"
)

// A handoff wakes ready goroutines one after another, while the loop holds a time slice (rule 2 of package
// schedule).
//
// If the loop woke them all at once, Go would run a goroutine from its global queue after every 61 of them,
// and one that only computes would then keep the processor for 10 to 20 ms. The goroutine that was woken last
// runs next, however, and does not count towards the 61. So each goroutine wakes the next one as it blocks
// again, and the last wakes the loop.
//
// A goroutine may block on something other than a socket, which would break the chain. So a watcher goroutine
// waits behind them in the run queue, and wakes the loop when it gets to run. An idle processor runs the
// watcher at once, so the work still spreads over idle processors.
type handoff struct {
	active   bool          // the loop waits for resumed
	passedAt tcpip.Instant // when the processor last went to the next
	left     int           // ready sockets that belong to this turn
	resumed  chan struct{}
	watch    chan struct{}
}

func (h *handoff) start() {
	h.resumed, h.watch = make(chan struct{}, 1), make(chan struct{}, 1)
	go func() {
		for range h.watch {
			notify.Send(h.resumed)
		}
	}()
}

func (h *handoff) stop() { close(h.watch) }

func (h *handoff) await() { <-h.resumed }

// serveInOrder returns once every goroutine that is ready now has been woken.
func (l *Loop) serveInOrder() {
	h := &l.handoff
	for h.left = l.waiters.ready.Len(); h.left > 0; {
		select {
		case <-h.resumed: // from an earlier wait
		default:
		}
		notify.Send(h.watch)
		if !l.wakeNext() {
			return
		}
		h.active, h.passedAt = true, clock()
		l.withoutLock(polling, h.await)
		if h.active {
			h.active = false
			l.policy.Requeued(h.passedAt, clock())
		}
	}
}

// wakeNext reports whether this turn had another goroutine to wake.
func (l *Loop) wakeNext() bool {
	for h := &l.handoff; h.left > 0; {
		h.left--
		if l.waiters.wakeFirst() {
			return true
		}
	}
	return false
}

// passOn wakes the next goroutine of a handoff, or the loop. Its caller is about to block.
func (l *Loop) passOn() {
	h := &l.handoff
	h.passedAt = clock()
	if l.policy.MayPassOn(h.passedAt) && !l.wakeNext() {
		h.active = false
		notify.Send(h.resumed)
	}
}

// isNext reports whether the loop takes a turn as soon as the caller blocks.
func (l *Loop) isNext(now tcpip.Instant) bool {
	return l.handoff.active && l.handoff.left == 0 && l.policy.SliceGoesOn(now)
}
