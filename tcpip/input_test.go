package tcpip

import (
	"math"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/receiver"
)

func TestResetInEachState(t *testing.T) {
	for state, want := range map[State]error{
		Established: syscall.ECONNRESET, FinWait1: syscall.ECONNRESET, FinWait2: syscall.ECONNRESET,
		CloseWait: syscall.EPIPE, Closing: syscall.ECONNRESET, LastAck: syscall.ECONNRESET, TimeWait: nil,
	} {
		t.Run(state.String(), func(t *testing.T) {
			s := reach(t, state)
			s.events = 0
			s.in(pkt{flags: rst, seq: s.conn.rcv.Next().Since(s.irs)})
			s.wait(time.Minute)
			s.silent()
			assert.Equal(t, want, s.conn.Err())
			assert.Equal(t, Readable|Writable, s.events)
			requireEmpty(t, s.Stack)
		})
	}
}

func TestResetComesAfterTheDataBeforeIt(t *testing.T) {
	s := established(t)
	s.in(pkt{seq: 1, ack: 1, data: "abc"}, pkt{flags: rst, seq: 4})
	s.readUntil("abc", syscall.ECONNRESET)
	_, err := s.conn.Write([]byte("x"))
	assert.ErrorIs(t, err, syscall.EPIPE)
}

func TestBlindSegmentsAreChallenged(t *testing.T) {
	for name, p := range map[string]pkt{
		"reset in the window":    {flags: rst, seq: 2},
		"SYN in the window":      {flags: syn, seq: 1},
		"SYN out of the window":  {flags: syn, seq: 1 << 30},
		"ACK of unsent data":     {seq: 1, ack: 2, data: "evil"},
		"ACK from long ago":      {seq: 1, ack: -0xffff, data: "evil"},
		"data beyond the window": {seq: 1 << 20, ack: 1, data: "evil"},
		"data half a turn away":  {seq: 1 + math.MinInt32, ack: 1, data: "evil"},
		"keep-alive":             {seq: 0, ack: 1},
	} {
		t.Run(name, func(t *testing.T) {
			s := established(t)
			s.in(p)
			s.out(pkt{seq: 1, ack: 1})
			s.read("")
			assert.Zero(t, s.Stats().BufferBytes)
		})
	}
}

func TestSegmentsThatDrawNothing(t *testing.T) {
	s := established(t)
	s.in(pkt{flags: rst, seq: 1 << 20}, pkt{flags: rst, seq: 0}, pkt{flags: wire.FIN, seq: 1, data: "no ACK"})
	s.silent()
	s.read("")
}

func TestChallengesAreLimited(t *testing.T) {
	s := established(t)
	s.in(pkt{flags: rst, seq: 2})
	s.out(pkt{seq: 1, ack: 1})
	s.in(pkt{flags: rst, seq: 3})
	s.wait(receiver.ChallengeInterval)
	s.silent()
	s.in(pkt{flags: rst, seq: 4})
	s.out(pkt{seq: 1, ack: 1})
}

// A peer that believes our window to be closed numbers its ACKs before data that it has sent and we have dropped.
func TestAnswerToAProbeOpensTheWindowWhateverItsNumber(t *testing.T) {
	s := established(t)
	s.in(pkt{seq: 2001, ack: 1, window: shut})
	s.write("x")
	s.outAfter(rto, pkt{seq: 0, ack: 1})
	s.in(pkt{seq: 1, ack: 1})
	s.out(pkt{seq: 1, ack: 1, data: "x"})
}

func TestOldSegmentDoesNotSetTheWindow(t *testing.T) {
	s := established(t)
	s.in(pkt{seq: 4, ack: 1, window: shut}, pkt{seq: 1, ack: 1, data: "abc"})
	s.write("x")
	s.out(pkt{seq: 1, ack: 4})
}
