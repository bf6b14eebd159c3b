package tcpip

import (
	"math"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/tcpip/internal/timestamp"
)

func TestPAWSDropsOldSegmentsButNotResets(t *testing.T) {
	s := establishedBy(t, pkt{ts: 100})
	s.in(pkt{seq: 1, ack: 1, data: "old", ts: 99})
	s.out(pkt{seq: 1, ack: 1})
	s.in(pkt{seq: 1, ack: 1, data: "new", ts: 100}, pkt{flags: rst, seq: 4, ts: 1})
	s.readUntil("new", syscall.ECONNRESET)
}

func TestTimestampsWrapAndExpire(t *testing.T) {
	s := establishedBy(t, pkt{ts: math.MaxUint32})
	s.conn.SetKeepAlive(KeepAlive{})
	s.in(pkt{seq: 1, ack: 1, data: "a", ts: 5})
	s.wait(timestamp.Lifetime)
	s.in(pkt{seq: 2, ack: 1, data: "b", ts: 1})
	s.read("ab")
}

// The cases of RFC 7323 section 4.3.
func TestWhichTimestampIsEchoed(t *testing.T) {
	s := establishedBy(t, pkt{ts: 1})
	s.in(pkt{seq: 1, ack: 1, data: "a", ts: 2}, pkt{seq: 2, ack: 1, data: "b", ts: 3})
	assert.EqualValues(t, 2, s.out(pkt{seq: 1, ack: 3}).echo, "the earliest that is acknowledged")
	s.in(pkt{seq: 4, ack: 1, data: "d", ts: 4})
	assert.EqualValues(t, 2, s.out(pkt{seq: 1, ack: 3}).echo, "none from beyond a hole")
	s.in(pkt{seq: 3, ack: 1, data: "c", ts: 5})
	assert.EqualValues(t, 5, s.out(pkt{seq: 1, ack: 5}).echo, "the one that fills it")
}

func TestEchoTimesARetransmission(t *testing.T) {
	s := establishedBy(t, pkt{ts: 1})
	s.write("a")
	first := s.out(pkt{seq: 1, ack: 1, data: "a"})
	again := s.outAfter(rto, pkt{seq: 1, ack: 1, data: "a"})
	assert.InDelta(t, rto.Milliseconds(), again.ts-first.ts, 3)
	s.in(pkt{seq: 1, ack: 2, ts: 2, echo: again.ts})
	s.write("b")
	s.frames()
	s.outAfter(rto, pkt{seq: 2, ack: 1, data: "b"})
}
