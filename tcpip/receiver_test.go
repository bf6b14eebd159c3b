package tcpip

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/tcpip/internal/buffer"
	"github.com/duet/duet/tcpip/internal/receiver"
)

func TestAckRidesOnTheAnswer(t *testing.T) {
	s := established(t)
	s.in(pkt{seq: 1, ack: 1, data: "ping"})
	s.write("pong")
	s.out(pkt{seq: 1, ack: 5, data: "pong"})
}

func TestAckIsDelayedOnlyWhileAnswersAreQuick(t *testing.T) {
	s := established(t)
	s.in(pkt{seq: 1, ack: 1, data: "a"})
	s.out(pkt{seq: 1, ack: 2})
	s.write("b")
	s.frames()
	s.in(pkt{seq: 2, ack: 2, data: "c"})
	s.outAfter(receiver.AckDelay, pkt{seq: 2, ack: 3})
	s.in(pkt{seq: 3, ack: 2, data: "d"})
	s.out(pkt{seq: 2, ack: 4})
}

func TestSecondFullSegmentIsAcknowledged(t *testing.T) {
	s := established(t)
	*field[bool](&s.conn.rcv, "interactive") = true
	s.in(full(0, 0)...)
	s.silent()
	s.in(full(1, 1)...)
	s.out(pkt{seq: 1, ack: 2001})
}

func TestOverlapIsDeliveredOnce(t *testing.T) {
	s := established(t)
	s.in(pkt{seq: 1, ack: 1, data: "abc"}, pkt{seq: 2, ack: 1, data: "bcde"})
	s.out(pkt{seq: 1, ack: 6})
	s.in(pkt{seq: 1, ack: 1, data: "abc"})
	s.out(pkt{seq: 1, ack: 6})
	s.read("abcde")
}

// fillWindow sends pieces until the window is shut, and returns the next sequence number.
func (s *script) fillWindow(piece int) int {
	next, edge := 1, 1+0xffff
	for next < edge {
		n := min(piece, edge-next)
		s.in(pkt{seq: next, ack: 1, data: filler(n)})
		next += n
		offered := next + s.out(pkt{seq: 1, ack: next}).window<<*field[uint8](&s.conn.rcv, "scale")
		require.GreaterOrEqual(s.t, offered, edge, "the right edge moved left")
		edge = offered
	}
	return next
}

func TestScaledWindowKeepsItsPromises(t *testing.T) {
	for _, limit := range []int{buffer.MinLimit, 100_001} {
		s := establishedBy(t, pkt{scale: 7})
		s.conn.SetReadBuffer(limit)
		next := s.fillWindow(1001)
		assert.Less(t, next, 2*max(limit, 0xffff))
		s.read(filler(next - 1))
	}
}

func TestTinySegmentsCannotPushTheWindowForEver(t *testing.T) {
	s := establishedBy(t, pkt{scale: 7})
	s.conn.SetReadBuffer(buffer.MinLimit)
	next := 1
	for window := 1; window > 0; {
		require.Less(t, next, 3*0xffff)
		s.in(pkt{seq: next, ack: 1, data: filler(100)})
		answer := s.segments()[0]
		next, window = answer.ack, answer.window
	}
}

func TestShutWindowTakesAcksAndReopensInLargeSteps(t *testing.T) {
	s := established(t)
	s.conn.SetReadBuffer(0xffff)
	next := s.fillWindow(1400)
	s.write("x")
	s.frames()
	s.in(pkt{flags: fin, seq: next, ack: 2, data: "?"})
	assert.Zero(t, s.out(pkt{seq: 2, ack: next}).window)
	assert.Zero(t, s.conn.snd.Flight().Outstanding())
	s.inState(Established)

	_, err := s.conn.Read(make([]byte, 999))
	require.NoError(t, err)
	s.silent()
	_, err = s.conn.Read(make([]byte, 1))
	require.NoError(t, err)
	assert.Equal(t, 1000, s.out(pkt{seq: 2, ack: next}).window)
}
