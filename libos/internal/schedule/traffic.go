package schedule

import (
	"time"

	"github.com/duet/duet/tcpip"
)

const (
	// maxPoll is the longest gap in traffic that is worth polling through.
	maxPoll = 200 * time.Microsecond
	// minShortSleepGap is the time between a socket's events below which its peer would notice a short sleep.
	minShortSleepGap = 300 * time.Microsecond
	// quickTurn is the longest idle turn that shows that no other goroutine wants the processor.
	quickTurn = 10 * time.Microsecond
	// An event after a longer gap adds one to the score, and one after a shorter gap takes shortGapCost.
	shortSleepScore, maxScore, shortGapCost = 64, 128, 3
)

// traffic is what a loop has learnt of the pauses in its work.
//
// It polls through a pause only if that would have found work lately, so light traffic
// costs no more than its wake-ups. It takes short sleeps instead when many peers each ask
// seldom, much as a NIC moderates its interrupts: the core rests, requests
// gather into batches, and nobody has to wake the loop.
type traffic struct {
	lastWork     tcpip.Instant
	lastIdleTurn tcpip.Instant
	pollFor      time.Duration
	score        int
	sleptShort   bool // since lastWork
}

func (t *traffic) sawWork(now tcpip.Instant) { t.lastWork, t.sleptShort = now, false }

func (t *traffic) hasPaused(now tcpip.Instant) bool {
	return t.sleptShort || since(now, t.lastWork) >= t.pollFor
}

func (t *traffic) woke(now tcpip.Instant) {
	if since(now, t.lastWork) < maxPoll {
		t.pollFor = maxPoll
	} else {
		t.pollFor /= 2
	}
}

// hasManyPeers reports that the work comes from many sockets, each of which is seldom active.
func (t *traffic) hasManyPeers() bool { return t.score >= shortSleepScore }

// takeShortSleep reports whether a short sleep should follow a turn without work.
func (t *traffic) takeShortSleep(now tcpip.Instant) bool {
	t.sleptShort = since(now, t.lastIdleTurn) < quickTurn && t.hasManyPeers()
	t.lastIdleTurn = now
	return t.sleptShort
}

// SawEvent records the time between a socket's previous event and the one that it has now.
func (p *Policy) SawEvent(gap time.Duration) {
	switch t := &p.traffic; {
	case gap == 0: // the same batch
	case gap < minShortSleepGap:
		t.score = max(t.score-shortGapCost, 0)
	default:
		t.score = min(t.score+1, maxScore)
	}
}
