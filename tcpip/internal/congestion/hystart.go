//go:build ignore

package congestion

import "time"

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
	least, lastLeast microseconds // of this round and the one before
	baseline         microseconds // set during conservative slow start
	roundEnd         seq
	samples, rounds  uint8
}

// microseconds is a round trip in half the room of a time.Duration.
type microseconds int32

func toMicroseconds(d time.Duration) microseconds {
	return microseconds(max(min(d, maxRTO)/time.Microsecond, 1))
}

func (m microseconds) duration() time.Duration { return time.Duration(m) * time.Microsecond }

func (h *hyStart) growth(acked int) int {
	if h.baseline != 0 {
		return acked / conservativeDivisor
	}
	return acked
}

// sample takes an ACK's round trip, and reports whether slow start is over (section 4.2).
func (h *hyStart) sample(rtt microseconds, una, nxt seq) (over bool) {
	if h.least == 0 || una.after(h.roundEnd) {
		h.lastLeast, h.least, h.samples, h.roundEnd = h.least, rtt, 0, nxt
		if h.baseline != 0 {
			h.rounds++
		}
	}
	h.least, h.samples = min(h.least, rtt), min(h.samples+1, samplesPerRound)
	rise := min(max(h.lastLeast.duration()/delayRiseDivisor, minDelayRise), maxDelayRise)
	switch {
	case h.samples < samplesPerRound || h.lastLeast == 0:
	case h.baseline == 0 && (h.least-h.lastLeast).duration() >= rise:
		h.baseline = h.least
	case h.least < h.baseline:
		h.baseline, h.rounds = 0, 0 // it was only jitter
	}
	return h.rounds >= conservativeRounds
}

func (c *Conn) watchDelay(rtt time.Duration) {
	if w := &c.congestion; w.ssthresh == noThreshold && w.limited && w.start.sample(toMicroseconds(rtt), c.snd.una, c.snd.nxt) {
		w.ssthresh, w.start = w.cwnd, hyStart{}
	}
}
