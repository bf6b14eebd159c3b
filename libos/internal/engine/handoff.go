package engine

import "github.com/duet/duet/tcpip"

// A handoff is how a loop that is in a slice serves the goroutines that it has
// made ready. Were it to wake them all at once, Go would let a goroutine that
// only computes cut in after every 61, for a whole time slice. But the goroutine
// that was woken last runs next, and does not count. So each wakes the next as it
// blocks again, and the last wakes the loop.
//
// One may block on something else. A goroutine therefore waits in the run queue
// behind them, to wake the loop. An idle processor takes that one at once, and
// so the work still spreads.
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
			post(h.resumed)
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
		post(h.watch)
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

// passOn is called during a handoff by a goroutine that is about to block.
func (l *Loop) passOn() {
	h := &l.handoff
	h.passedAt = clock()
	if l.policy.MayPassOn(h.passedAt) && !l.wakeNext() {
		h.active = false
		post(h.resumed)
	}
}

// isNext reports whether the loop takes a turn as soon as the caller blocks.
func (l *Loop) isNext(now tcpip.Instant) bool {
	return l.handoff.active && l.handoff.left == 0 && l.policy.SliceGoesOn(now)
}
