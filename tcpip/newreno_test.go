package tcpip

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

func (s *script) repeatAck(ack, times int) {
	s.in(slices.Repeat([]pkt{{seq: 1, ack: ack}}, times)...)
}

func TestSecondLossIsResentWithoutATimeout(t *testing.T) {
	s := established(t)
	s.write(filler(10_000))
	s.out(full(0, 9)...)
	s.repeatAck(1, 2)
	s.silent()
	s.repeatAck(1, 1)
	s.out(full(0, 0)...)
	s.repeatAck(1, 5)
	s.silent()
	s.in(pkt{seq: 1, ack: 4001})
	s.out(full(4, 4)...)
	s.in(pkt{seq: 1, ack: 10_001})
	s.write(filler(10_000))
	s.out(full(10, 16)...)
	assert.Zero(t, s.Stats().Timeouts)
}

func TestFirstDuplicatesSendNewData(t *testing.T) {
	s := established(t)
	s.write(filler(20_000))
	s.out(full(0, 9)...)
	s.repeatAck(1, 2)
	s.out(full(10, 11)...)
}

func TestWindowUpdatesAreNotDuplicates(t *testing.T) {
	s := establishedBy(t, pkt{mss: 1000, window: 20_000})
	s.write(filler(5000))
	s.frames()
	for i := range 5 {
		s.in(pkt{seq: 1, ack: 1, window: 21_000 + i})
	}
	s.silent()
}

func TestDuplicatesAfterATimeoutStartNoFastRetransmit(t *testing.T) {
	s := established(t)
	s.write(filler(10_000))
	s.frames()
	s.outAfter(rto, full(0, 0)...)
	s.repeatAck(1, 4)
	s.silent()
	s.in(pkt{seq: 1, ack: 1001})
	s.out(full(1, 2)...)
}

func TestNeedlessTimeoutIsUndone(t *testing.T) {
	s := establishedBy(t, pkt{mss: 1012, ts: 1})
	s.write(filler(11_000))
	original := s.out(full(0, 9)...)
	s.outAfter(rto, full(0, 0)...)
	s.in(pkt{seq: 1, ack: 1001, ts: 2, echo: original.ts})
	s.out(full(10, 10)...)
}
