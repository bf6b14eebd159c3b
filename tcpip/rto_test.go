package tcpip

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/tcpip/internal/rtt"
)

func TestRetransmissionBacksOffAndGivesUp(t *testing.T) {
	s := established(t)
	s.write("abc")
	s.frames()
	for i := range maxRetries {
		s.outAfter(min(rto<<i, rtt.MaxTimeout), pkt{seq: 1, ack: 1, data: "abc"})
	}
	s.outAfter(rtt.MaxTimeout, pkt{flags: rstAck, seq: 4, ack: 1})
	s.readUntil("", syscall.ETIMEDOUT)
}

func TestOrphanGivesUpSooner(t *testing.T) {
	s := established(t)
	s.conn.Close()
	s.endsAfter(rto<<(maxOrphanRetries+1) - rto)
}

func TestAckRestartsTheTimer(t *testing.T) {
	s := established(t)
	s.write(filler(2000))
	s.frames()
	s.wait(10 * time.Millisecond)
	s.in(pkt{seq: 1, ack: 1001})
	s.outAfter(rto+time.Millisecond, full(1, 1)...)
}

func TestBackoffStaysUntilAnUnambiguousSample(t *testing.T) {
	s := established(t)
	s.write("a")
	s.frames()
	s.outAfter(rto, pkt{seq: 1, ack: 1, data: "a"})
	s.in(pkt{seq: 1, ack: 2})
	s.write("b")
	s.frames()
	s.outAfter(2*rto, pkt{seq: 2, ack: 1, data: "b"})
	s.in(pkt{seq: 1, ack: 3})
	s.write("c")
	s.frames()
	s.in(pkt{seq: 1, ack: 4})
	s.write("d")
	s.frames()
	s.outAfter(rto, pkt{seq: 4, ack: 1, data: "d"})
}

func TestLostSynMakesTheFirstTimeoutThreeSeconds(t *testing.T) {
	s := dialling(t)
	s.outAfter(time.Second, pkt{flags: syn})
	s.in(pkt{flags: synAck, ack: 1})
	s.write("a")
	s.frames()
	s.outAfter(rtt.LostSYNTimeout, pkt{seq: 1, ack: 1, data: "a"})
}

func TestShutWindowIsProbedForAsLongAsThePeerAnswers(t *testing.T) {
	s := establishedBy(t, pkt{window: shut})
	s.write("abc")
	for i := range 2 * maxRetries {
		s.outAfter(min(rto<<i, rtt.MaxTimeout), pkt{seq: 0, ack: 1})
		s.in(pkt{seq: 1, ack: 1, window: shut})
	}
	s.in(pkt{seq: 1, ack: 1})
	s.out(pkt{seq: 1, ack: 1, data: "abc"})
	s.outAfter(rto, pkt{seq: 1, ack: 1, data: "abc"})
}

func TestUnansweredProbesEndTheConnection(t *testing.T) {
	s := establishedBy(t, pkt{window: shut})
	s.write("abc")
	s.wait(time.Hour)
	assert.Len(t, s.segments(), maxRetries+1)
	assert.ErrorIs(t, s.conn.Err(), syscall.ETIMEDOUT)
}

func TestOrphanDoesNotProbeForEver(t *testing.T) {
	s := establishedBy(t, pkt{window: shut})
	s.write("abc")
	s.conn.Close()
	for i := range rtt.MaxBackoff {
		s.outAfter(rto<<i, pkt{seq: 0, ack: 1})
		s.in(pkt{seq: 1, ack: 1, window: shut})
	}
	s.outAfter(rtt.MaxTimeout, pkt{flags: rstAck, seq: 1, ack: 1})
}

func TestLostAckDoesNotMakeATimeoutARoundTrip(t *testing.T) {
	s := establishedBy(t, pkt{ts: 1})
	s.write("a")
	first := s.out(pkt{seq: 1, ack: 1, data: "a"})
	s.outAfter(rto, pkt{seq: 1, ack: 1, data: "a"})
	s.in(pkt{seq: 1, ack: 2, ts: 2, echo: first.ts})
	assert.Less(t, s.conn.Info().RTT, time.Millisecond)
}
