package schedule

import (
	"time"

	"github.com/duet/duet/tcpip"
)

const (
	// minWait is the shortest wait for a processor that counts as contention. A short
	// collection takes less, and a slice after each would double the kernel's sockets' wait.
	minWait = 4 * time.Millisecond
	// maxSlice is the longest that Go lets a goroutine compute: its monitor
	// looks every 10 ms, and preempts one that it has seen running twice.
	maxSlice = 20 * time.Millisecond
	// maxRun is how long goroutines may pass a processor among themselves. Go
	// counts them as one, and after 10 ms may preempt one that holds the loop's lock.
	maxRun = 5 * time.Millisecond
	// minPreemption is the shortest that Go lets a goroutine compute.
	minPreemption = 10 * time.Millisecond

	// Within a slice, a pause in the traffic is polled through for briefPause,
	// and slept through in short sleeps for up to one part in maxPauseDivisor of the slice.
	briefPause      = 50 * time.Microsecond
	maxPauseDivisor = 20
)

// A share is the processor time that a loop has earned by waiting.
type share struct {
	holding bool // from the start of the loop's slice until it next yields
	renewed bool // the slice began anew, because a goroutine cut in
	slice   time.Duration
	began   tcpip.Instant
	queued  tcpip.Instant // when the holder last came through a run queue
}

func (s *share) maxPause() time.Duration { return s.slice / maxPauseDivisor }

// Waited records that the loop has a processor again, which it gave up at left
// for every other goroutine or for those that it had woken all at once.
func (p *Policy) Waited(left, now tcpip.Instant) {
	s := &p.share
	s.holding, s.renewed, s.queued = since(now, left) >= minWait, false, now
	if s.holding {
		s.slice, s.began = min(since(now, left), maxSlice), now
	}
}

// Requeued records that the holder of a slice has come through its processor's
// run queue, where it has been since left. Go lets a goroutine from its global queue
// cut in there now and then. If that one has had a time slice, yielding would give it
// a second, so the loop's starts again. It does so once, in case it was a handler.
func (p *Policy) Requeued(left, now tcpip.Instant) {
	s := &p.share
	s.queued = now
	if s.holding && !s.renewed && since(now, left) >= minPreemption {
		p.Waited(left, now)
		s.renewed = true
	}
}

// SliceGoesOn reports whether the loop will take another turn before it yields.
func (p *Policy) SliceGoesOn(now tcpip.Instant) bool {
	return p.share.holding && since(now, p.share.began) < p.share.slice
}

// InSlice reports whether the loop keeps the processor, so that a turn must take all that is waiting.
func (p *Policy) InSlice() bool { return p.share.holding }

// MayPassOn reports whether a goroutine that blocks may hand its processor straight to the next.
func (p *Policy) MayPassOn(now tcpip.Instant) bool { return since(now, p.share.queued) < maxRun }

func (p *Policy) nextInSlice(now tcpip.Instant, t Turn) Action {
	if !p.SliceGoesOn(now) {
		return Yield
	}
	return p.throughPause(now, p.traffic.lastWork, t)
}

// throughPause is for the holder of a slice, whose last work was at lastWork.
func (p *Policy) throughPause(now, lastWork tcpip.Instant, t Turn) Action {
	s, pause := &p.share, since(now, lastWork)
	mayPoll := p.Mode != Sleepy && !t.PeerNeedsCore
	switch {
	case pause > s.maxPause():
		return Yield
	case !p.MayPassOn(now):
		return Requeue
	case t.Worked, mayPoll && pause < briefPause:
		return Continue
	case s.queued < lastWork && (pause > s.maxPause()/4 || p.Mode == Sleepy):
		return Requeue // the work may be with a goroutine that a handler has woken
	case p.Mode == Sleepy:
		return Yield
	}
	return ShortSleep
}
