package engine

import (
	"time"

	"github.com/duet/duet/internal/tcpip"
)

const (
	// hastyGap is the time between a socket's events below which its peer would notice a nap.
	hastyGap = 300 * time.Microsecond
	// quickTurn is the longest turn that shows that no other goroutine wants the processor.
	quickTurn = 10 * time.Microsecond

	// Calm events build up credit, and a hasty one costs as much as several.
	napCredit, maxCredit, hastyCost = 64, 128, 3
)

// A napper decides when a loop that would spin takes naps instead, much as a
// NIC moderates its interrupts. That pays when many peers each ask seldom: the
// loop's core rests, requests gather into batches, and nobody has to wake it.
type napper struct {
	credit   int
	lastTurn tcpip.Instant
}

// sawEvent is given the time of a socket's last event, and updates it.
func (n *napper) sawEvent(last *tcpip.Instant, now tcpip.Instant) {
	switch gap := since(now, *last); {
	case gap == 0: // the same batch
	case gap < hastyGap:
		n.credit = max(n.credit-hastyCost, 0)
	default:
		n.credit = min(n.credit+1, maxCredit)
	}
	*last = now
}

// pays is asked after each turn without work.
func (n *napper) pays(now tcpip.Instant) bool {
	quick := since(now, n.lastTurn) < quickTurn
	n.lastTurn = now
	return quick && n.credit >= napCredit
}
