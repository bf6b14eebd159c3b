package tcpip

import (
	"io"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// reach takes a new connection to a state by the shortest way.
func reach(t *testing.T, state State) *script {
	s := established(t)
	ourFin := func() { require.NoError(t, s.conn.CloseWrite()) }
	theirFin := func() { s.in(pkt{flags: fin, seq: 1, ack: 1}) }
	theirAck := func() { s.in(pkt{seq: 1, ack: 2}) }
	for _, step := range map[State][]func(){
		CloseWait: {theirFin}, LastAck: {theirFin, ourFin}, Closing: {ourFin, theirFin},
		FinWait1: {ourFin}, FinWait2: {ourFin, theirAck},
		TimeWait: {ourFin, theirAck, func() { s.in(pkt{flags: fin, seq: 1, ack: 2}) }},
	}[state] {
		step()
		s.frames()
	}
	s.inState(state)
	return s
}

func TestActiveClose(t *testing.T) {
	s := established(t)
	s.write("bye")
	s.conn.Close()
	s.out(pkt{flags: fin, seq: 1, ack: 1, data: "bye"})
	s.in(pkt{seq: 1, ack: 4})
	s.inState(FinWait1)
	assert.Equal(t, 1, s.Stats().Closing)
	s.in(pkt{seq: 1, ack: 5})
	s.inState(FinWait2)
	assert.Zero(t, s.Stats().Closing)
	s.in(pkt{flags: fin, seq: 1, ack: 5})
	s.out(pkt{seq: 5, ack: 2})
	s.inState(TimeWait)
	s.endsAfter(timeWaitPeriod)
	s.silent()
}

func TestFinThatAcksOurFinLeadsToTimeWait(t *testing.T) {
	s := reach(t, FinWait1)
	s.in(pkt{flags: fin, seq: 1, ack: 2})
	s.out(pkt{seq: 2, ack: 2})
	s.inState(TimeWait)
}

func TestHalfClosedClientGetsTheWholeAnswer(t *testing.T) {
	s := established(t)
	s.in(pkt{flags: fin, seq: 1, ack: 1, data: "ask"})
	s.out(pkt{seq: 1, ack: 5})
	s.readUntil("ask", io.EOF)
	s.wait(10 * time.Second)
	s.write(filler(1500))
	s.conn.Close()
	s.out(pkt{seq: 1, ack: 5, data: filler(1000)}, pkt{flags: fin, seq: 1001, ack: 5, data: filler(500)})
	s.inState(LastAck)
	s.in(pkt{seq: 5, ack: 1502})
	s.inState(Closed)
	assert.NoError(t, s.conn.Err())
}

func TestReadingGoesOnAfterCloseWrite(t *testing.T) {
	s := reach(t, FinWait2)
	s.in(pkt{seq: 1, ack: 2, data: "more"})
	s.read("more")
	_, err := s.conn.Write([]byte("x"))
	assert.ErrorIs(t, err, syscall.EPIPE)
}

func TestSimultaneousCloseResendsALostFin(t *testing.T) {
	s := reach(t, Closing)
	s.outAfter(rto, pkt{flags: fin, seq: 1, ack: 2})
	s.in(pkt{seq: 2, ack: 2})
	s.inState(TimeWait)
}

func TestCloseWithUnreadDataResets(t *testing.T) {
	s := established(t)
	s.in(pkt{seq: 1, ack: 1, data: "unread"})
	s.write("413")
	s.conn.Close()
	s.out(pkt{seq: 1, ack: 7, data: "413"}, pkt{flags: rstAck, seq: 4, ack: 7})
	assert.Zero(t, s.Stats().BufferBytes)
}

func TestDataAfterCloseResetsBehindTheAnswer(t *testing.T) {
	s := established(t)
	s.write("413")
	s.conn.Close()
	s.in(pkt{seq: 1, ack: 1, data: "late"})
	s.out(pkt{flags: fin, seq: 1, ack: 1, data: "413"}, pkt{flags: rstAck, seq: 5, ack: 1})
}

func TestAbortedStreamDoesNotEndInEOF(t *testing.T) {
	s := established(t)
	s.in(pkt{flags: fin, seq: 1, ack: 1, data: "unread"})
	s.AbortAll()
	s.out(pkt{flags: rstAck, seq: 1, ack: 8})
	s.readUntil("", syscall.ECONNABORTED)
}

func TestAbortAllSparesAPeerThatHasEverything(t *testing.T) {
	s := reach(t, FinWait2)
	s.conn.Close()
	s.AbortAll()
	s.silent()
	s.inState(Closed)
}

func TestOrphanDoesNotWaitForEverForAFin(t *testing.T) {
	s := reach(t, FinWait2)
	s.conn.Close()
	s.endsAfter(orphanFinWait)
}

func TestTimeWaitIsSkippedPastItsBound(t *testing.T) {
	s := reach(t, FinWait2)
	s.stats.TimeWait = maxTimeWait
	s.in(pkt{flags: fin, seq: 1, ack: 2})
	s.out(pkt{seq: 2, ack: 2})
	s.wait(2 * time.Millisecond)
	s.inState(Closed)
}

func TestTimeWaitRestartsOnARepeatedFin(t *testing.T) {
	s := reach(t, TimeWait)
	s.wait(timeWaitPeriod / 2)
	s.in(pkt{flags: fin, seq: 1, ack: 2})
	s.out(pkt{seq: 2, ack: 2})
	s.endsAfter(timeWaitPeriod)
}

func TestTimeWaitYieldsOnlyToANewSyn(t *testing.T) {
	s := reach(t, TimeWait)
	s.in(pkt{flags: syn})
	s.out(pkt{seq: 2, ack: 2})

	s.conn.snd.StartAt(s.iss.Add(1 << 28)) // as after a transfer that outran the clock
	s.irs += 100
	end := s.conn.snd.Flight().Max()
	s.handshake(pkt{})
	assert.True(t, s.iss.After(end))
	assert.Zero(t, s.Stats().TimeWait)
}

func TestTimeWaitYieldsToANewerTimestamp(t *testing.T) {
	s := establishedBy(t, pkt{ts: 100})
	s.conn.Close()
	s.frames()
	s.in(pkt{flags: fin, seq: 1, ack: 2, ts: 100}, pkt{flags: syn, seq: 5000, ts: 99})
	s.out(pkt{seq: 2, ack: 2})
	s.irs -= 5000
	s.handshake(pkt{ts: 101})
}

func TestDialReusesTimeWaitAfterASecond(t *testing.T) {
	s := dialling(t)
	s.in(pkt{flags: synAck, ack: 1, ts: 100})
	s.conn.Close()
	s.frames()
	s.in(pkt{flags: fin, seq: 1, ack: 2, ts: 100})
	old := s.conn
	drawSamePort := func() { s.ports.random = New(s.config).ports.random }

	drawSamePort()
	s.dial()
	assert.NotEqual(t, old.LocalAddr(), s.conn.LocalAddr())
	s.wait(2 * reuseAfter)
	drawSamePort()
	s.dial()
	assert.Equal(t, old.LocalAddr(), s.conn.LocalAddr())
	assert.Equal(t, Closed, old.State())
}
