package engine

import (
	"time"

	"github.com/duet/duet/internal/tcpip"
)

// maxSpin is the longest gap in traffic that is worth polling through.
const maxSpin = 200 * time.Microsecond

// A spinner decides how long a loop polls before it sleeps. It spins only if
// that would have paid lately, so light traffic costs no more than its wake-ups.
type spinner struct {
	mode     Polling
	budget   time.Duration
	lastWork tcpip.Instant
	napped   bool // since lastWork, so the traffic has paused
}

func (s *spinner) sawWork(now tcpip.Instant) { s.lastWork, s.napped = now, false }

func (s *spinner) givesUp(now tcpip.Instant, inTheWay bool) bool {
	return s.mode == Sleepy || s.mode == Adaptive && (inTheWay || s.napped || since(now, s.lastWork) >= s.budget)
}

func (s *spinner) slept(woke tcpip.Instant) {
	if since(woke, s.lastWork) < maxSpin {
		s.budget = maxSpin
	} else {
		s.budget /= 2
	}
}
