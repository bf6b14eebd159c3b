package schedule

import (
	"time"

	"github.com/duet/duet/tcpip"
)

// contentionMemory is how long after a wait the processors count as contended.
const contentionMemory = 500 * time.Millisecond

// streams is the slice that a loop's bulk transfers have together.
type streams struct {
	end     tcpip.Instant
	lastRan tcpip.Instant
}

// MayStream reports whether a goroutine in a bulk transfer should take turns
// where it would block. Such goroutines get at most half of the time together.
func (p *Policy) MayStream(now tcpip.Instant) bool {
	s, slice := &p.streams, p.share.slice
	if slice == 0 || since(now, p.share.began) > contentionMemory || p.Mode == Sleepy {
		return false
	}
	if since(now, s.end) >= slice {
		s.end = now + tcpip.Instant(slice)
	}
	p.traffic.sawWork(now)
	return now < s.end
}

// NextInStream is asked by such a goroutine after a turn that had nothing for
// it. It has been waiting since began. Yield means that it should block.
func (p *Policy) NextInStream(now, began tcpip.Instant, t Turn) Action {
	s, action := &p.streams, p.throughPause(now, began, t)
	s.lastRan = now
	if action == Yield || now >= s.end {
		s.end = min(s.end, now)
		return Yield
	}
	return action
}

// StreamRequeued is Requeued for such a goroutine. The time in which none of them ran is not charged to them.
func (p *Policy) StreamRequeued(now tcpip.Instant) {
	s := &p.streams
	if s.lastRan < s.end {
		s.end += now - s.lastRan
	}
	s.lastRan, p.share.queued = now, now
}
