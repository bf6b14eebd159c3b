package tcpip

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// RFC 6937 section 3.1.
func TestReductionIsSpreadOverTheRoundTrip(t *testing.T) {
	s := withSACK(t, 0)
	setCwnd(s.conn, 30_000)
	s.write(filler(100_000))
	s.out(full(0, 29)...)
	s.acks(0, 1, 4)
	s.frames()
	silence := 0
	for end := 5; end <= 30; end++ {
		s.acks(0, 1, end)
		sent := len(s.frames())
		if silence++; sent > 0 {
			silence = 0
		}
		assert.LessOrEqual(t, sent, 1)
		assert.LessOrEqual(t, silence, 2, "a sudden reduction would be silent for nine ACKs")
	}
	assert.InDelta(t, 21_000, s.conn.snd.Flight().InFlight(s.conn.mss()), 1000)
}

// RFC 6937 section 3, the reduction bound.
func TestHeavyLossIsNotAnsweredWithABurst(t *testing.T) {
	s := withSACK(t, 0)
	setCwnd(s.conn, 40_000)
	s.sends(0, 39)
	s.acks(0, 37, 40)
	s.out(full(0, 2)...)
	s.acks(1, 37, 40)
	s.out(full(3, 4)...)
}
