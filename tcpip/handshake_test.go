package tcpip

import (
	"math"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/tcpip/internal/buffer"
	"github.com/duet/duet/tcpip/internal/sibling"
)

func TestPassiveOpen(t *testing.T) {
	s := listening(t)
	s.in(pkt{flags: syn, mss: 1460, scale: 2, ts: 77})
	answer := s.out(pkt{flags: synAck, ack: 1})
	assert.Equal(t, pkt{flags: synAck, ack: 1, window: 0xffff, mss: 1460, scale: 7, ts: answer.ts, echo: 77}, answer)
	require.Nil(t, s.listener.Accept())
	s.in(pkt{seq: 1, ack: 1, data: "hi"})
	assert.Equal(t, Readable, s.events)
	s.accept()
	s.inState(Established)
	s.read("hi")
	assert.Equal(t, s.peer, s.conn.RemoteAddr())
	assert.Equal(t, netip.AddrPortFrom(ourAddr, 80), s.conn.LocalAddr())
}

func TestSynAckOffersOnlyWhatTheSynDid(t *testing.T) {
	s := listening(t)
	s.in(pkt{flags: syn})
	assert.Equal(t, []pkt{{flags: synAck, ack: 1, window: 0xffff, mss: 1460}}, s.segments())
}

func TestActiveOpen(t *testing.T) {
	s := dialling(t)
	s.inState(SynSent)
	_, err := s.conn.Write([]byte("early"))
	require.ErrorIs(t, err, ErrWouldBlock)
	s.in(pkt{flags: synAck, ack: 1})
	s.out(pkt{seq: 1, ack: 1})
	s.inState(Established)
	assert.Equal(t, Writable, s.events)
}

func TestOnlyAResetThatAcksTheSynRefusesADial(t *testing.T) {
	s := dialling(t)
	s.in(pkt{flags: rst}, pkt{flags: rstAck}, pkt{flags: rstAck, ack: 2}, pkt{ack: 1})
	s.silent()
	s.inState(SynSent)
	s.in(pkt{flags: rstAck, ack: 1})
	assert.ErrorIs(t, s.conn.Err(), syscall.ECONNREFUSED)
}

func TestSynBacksOffAndGivesUp(t *testing.T) {
	s := dialling(t)
	for i := range maxSynRetries {
		s.outAfter(time.Second<<i, pkt{flags: syn})
	}
	s.endsAfter(64 * time.Second)
	s.silent()
	assert.ErrorIs(t, s.conn.Err(), syscall.ETIMEDOUT)
}

func TestSimultaneousOpen(t *testing.T) {
	s := dialling(t)
	s.in(pkt{flags: syn})
	s.out(pkt{flags: synAck, ack: 1})
	s.inState(SynReceived)
	s.in(pkt{flags: synAck, ack: 1})
	s.out(pkt{seq: 1, ack: 1})
	s.inState(Established)
}

func TestSimultaneousOpenInOneBatchIsAcknowledged(t *testing.T) {
	s := dialling(t)
	s.in(pkt{flags: syn}, pkt{flags: synAck, ack: 1})
	s.out(pkt{seq: 1, ack: 1})
}

func TestSimultaneousOpenIsRefused(t *testing.T) {
	s := dialling(t)
	s.in(pkt{flags: syn}, pkt{flags: rst, seq: 1})
	assert.ErrorIs(t, s.conn.Err(), syscall.ECONNREFUSED)
}

func TestRepeatedSynIsAnsweredAlike(t *testing.T) {
	s := listening(t)
	s.in(pkt{flags: syn, ts: 10})
	s.out(pkt{flags: synAck, ack: 1})
	iss := s.iss
	s.in(pkt{flags: syn, ts: 1010})
	assert.EqualValues(t, 1010, s.out(pkt{flags: synAck, ack: 1}).echo)
	assert.Equal(t, iss, s.iss)
}

func TestWrongAckOfSynAckIsReset(t *testing.T) {
	s := listening(t)
	s.in(pkt{flags: syn})
	s.out(pkt{flags: synAck, ack: 1})
	s.in(pkt{seq: 1, ack: 9})
	s.out(pkt{flags: rst, seq: 9})
	s.in(pkt{seq: 1, ack: 1})
	s.accept()
}

func TestDataInASynIsLeftUnacknowledged(t *testing.T) {
	establishedBy(t, pkt{data: "early"}).read("")
}

func TestDialResetsThePeersOldConnection(t *testing.T) {
	s := dialling(t)
	s.in(pkt{seq: 500, ack: 900})
	s.out(pkt{flags: rst, seq: 900})
	s.outAfter(staleRetry, pkt{flags: syn})
}

func TestWindowOfTheSynIsHonouredAfterTheBufferShrinks(t *testing.T) {
	s := dialling(t)
	s.conn.SetReadBuffer(buffer.MinLimit)
	s.in(pkt{flags: synAck, ack: 1})
	s.in(full(0, 9)...)
	s.read(filler(10_000))
}

func TestInitialNumbersFollowSeedFlowAndClock(t *testing.T) {
	flow := sibling.FlowOf(netip.AddrPortFrom(ourAddr, 80), netip.AddrPortFrom(peerAddr, 5000))
	s := New(Config{})
	iss, offset := initialNumbers(&s.config.Seed, flow, s.clock.Now())

	otherISS, otherOffset := initialNumbers(&[32]byte{31: 1}, flow, s.clock.Now())
	assert.NotEqual(t, iss, otherISS)
	assert.NotEqual(t, offset, otherOffset)

	next := flow
	next.RemotePort++
	nextISS, _ := initialNumbers(&s.config.Seed, next, s.clock.Now())
	assert.Greater(t, math.Abs(float64(nextISS.Since(iss))), 1e6)

	s.Advance(Instant(time.Second))
	laterISS, laterOffset := initialNumbers(&s.config.Seed, flow, s.clock.Now())
	assert.Equal(t, 15_625_000, laterISS.Since(iss))
	assert.Equal(t, offset, laterOffset)
}
