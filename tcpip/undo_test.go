package tcpip

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// RFC 3708 section 3.
func TestEpisodeIsUndoneWhenEveryRetransmissionCameTwice(t *testing.T) {
	s := withSACK(t, 0)
	s.sends(0, 9)
	s.acks(0, 2, 10)
	s.out(full(0, 1)...)
	s.acks(10)
	s.acks(10, 0, 1)
	assert.Equal(t, 7000, cwnd(s.conn))
	s.acks(10, 1, 2)
	assert.Equal(t, 10_000, cwnd(s.conn))
	assert.True(t, s.conn.snd.Flight().Congestion().InSlowStart())
}

// RFC 3522 section 3.2.
func TestEchoSaysWhetherARetransmissionWasNeeded(t *testing.T) {
	for _, needed := range []bool{false, true} {
		s := establishedBy(t, pkt{mss: 1012, ts: 1, sackOK: true})
		s.write(filler(10_000))
		arrived := s.out(full(0, 9)...)
		s.acks(0, 1, 10)
		if again := s.out(full(0, 0)...); needed {
			arrived = again
		}
		s.in(pkt{seq: 1, ack: 10_001, ts: 2, echo: arrived.ts})
		assert.Equal(t, needed, cwnd(s.conn) < 10_000)
	}
}
