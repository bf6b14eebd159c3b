package congestion

import (
	"time"

	"github.com/duet/duet/tcpip/internal/rtt"
	"github.com/duet/duet/tcpip/internal/segment"
)

// RFC 9406 section 4.3.
const (
	minDelayRise        = 4 * time.Millisecond
	maxDelayRise        = 16 * time.Millisecond
	delayRiseDivisor    = 8
	samplesPerRound     = 8
	conservativeDivisor = 4
	conservativeRounds  = 5
)

// hyStart is HyStart++ (RFC 9406): it ends the first slow start when the round
// trip grows, before the queue overflows. Times are zero until they are known.
type hyStart struct {
	least, lastLeast rtt.Microseconds // of this round and the one before
	baseline         rtt.Microseconds // set during conservative slow start
	roundEnd         segment.Seq
	samples, rounds  uint8
}

func (h *hyStart) growth(acked int) int {
	if h.baseline != 0 {
		return acked / conservativeDivisor
	}
	return acked
}

// sample takes an ACK's round trip, and reports whether slow start is over (section 4.2).
func (h *hyStart) sample(latest rtt.Microseconds, una, nxt segment.Seq) (over bool) {
	if h.least == 0 || una.After(h.roundEnd) {
		h.lastLeast, h.least, h.samples, h.roundEnd = h.least, latest, 0, nxt
		if h.baseline != 0 {
			h.rounds++
		}
	}
	h.least, h.samples = min(h.least, latest), min(h.samples+1, samplesPerRound)
	rise := min(max(h.lastLeast.Duration()/delayRiseDivisor, minDelayRise), maxDelayRise)
	switch {
	case h.samples < samplesPerRound || h.lastLeast == 0:
	case h.baseline == 0 && (h.least-h.lastLeast).Duration() >= rise:
		h.baseline = h.least
	case h.least < h.baseline:
		h.baseline, h.rounds = 0, 0 // the rise was only jitter
	}
	return h.rounds >= conservativeRounds
}
