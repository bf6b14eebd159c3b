package tcpip

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// RFC 2018 section 5.
func TestTimeoutResendsOnlyTheHoles(t *testing.T) {
	s := withSACK(t, 0)
	s.sends(0, 9)
	s.acks(0, 3, 10, 1, 2)
	s.runUntil(time.Minute, func() bool { return s.Stats().Timeouts > 0 })
	s.frames()
	s.acks(2)
	s.out(full(2, 2)...)
}

// RFC 2018 section 8.
func TestRenegedDataIsSentAgain(t *testing.T) {
	s := withSACK(t, 0)
	s.sends(0, 4)
	s.acks(0, 1, 5)
	s.out(full(0, 0)...)
	s.acks(1)
	s.outAfter(minRenegeWait, full(1, 1)...)
	s.acks(2)
	s.out(full(2, 3)...)
}

func TestImpossibleBlocksAreIgnored(t *testing.T) {
	s := withSACK(t, 0)
	s.sends(0, 9)
	s.acks(0, 5, 11, 8, 2, 0, 10, -3, 4)
	s.silent()
	assert.Equal(t, 10_000, s.conn.inFlight())
}

func TestScoreboardIsBounded(t *testing.T) {
	s := withSACK(t, 0)
	s.sends(0, 9)
	for at := 2; at < 2*maxSpans; at += 2 {
		s.in(pkt{seq: 1, ack: 1, sack: []int{at, at + 1}})
	}
	assert.Len(t, s.conn.recovery.board.spans, maxSpans)
	s.Attach(nil, s.link)
	s.write(filler(5000))
	s.wait(time.Second)
	s.in(pkt{seq: 1, ack: s.conn.snd.max.since(s.iss)})
	assert.Nil(t, s.conn.recovery.board)
}
