package tcpip

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/tcpip/internal/sender"
)

func TestSegmentSize(t *testing.T) {
	for name, c := range map[string]struct {
		options pkt
		want    int
	}{
		"no option":       {pkt{}, 536},
		"the peer's":      {pkt{mss: 1200}, 1200},
		"the link's":      {pkt{mss: 8960}, 1460},
		"with timestamps": {pkt{mss: 1460, ts: 1}, 1448},
		"absurdly small":  {pkt{mss: 1}, sender.MinMSS},
	} {
		t.Run(name, func(t *testing.T) {
			s := establishedBy(t, c.options)
			s.write(filler(c.want + 1))
			s.out(pkt{seq: 1, ack: 1, data: filler(c.want)}, pkt{seq: 1 + c.want, ack: 1, data: "x"})
		})
	}
}

func TestPeersWindowIsScaledExceptInItsSyn(t *testing.T) {
	s := dialling(t)
	s.in(pkt{flags: synAck, ack: 1, mss: 1000, scale: 3, window: 1000})
	s.write(filler(9000))
	s.out(full(0, 0)...)
	s.in(pkt{seq: 1, ack: 1001, window: 500})
	s.out(full(1, 4)...)
}

func TestScaleIsAtMost14(t *testing.T) {
	assert.EqualValues(t, 1<<14, establishedBy(t, pkt{scale: 200, window: 1}).conn.snd.Window())
}

func TestSmallWritesDoNotWait(t *testing.T) {
	s := established(t)
	s.write("header")
	s.out(pkt{seq: 1, ack: 1, data: "header"})
	s.write("body")
	s.out(pkt{seq: 7, ack: 1, data: "body"})
}

func TestNagleHoldsSmallWritesUntilAnAck(t *testing.T) {
	s := established(t)
	s.conn.SetNoDelay(false)
	s.write("a")
	s.out(pkt{seq: 1, ack: 1, data: "a"})
	s.write("b")
	s.silent()
	s.in(pkt{seq: 1, ack: 2})
	s.out(pkt{seq: 2, ack: 1, data: "b"})
	s.write("c")
	s.silent()
	s.conn.SetNoDelay(true)
	s.out(pkt{seq: 3, ack: 1, data: "c"})
}

func TestSillyWindowWaitsForTheTimer(t *testing.T) {
	s := established(t)
	s.in(pkt{seq: 1, ack: 1, window: shut}, pkt{seq: 1, ack: 1, window: 100})
	s.write(filler(2000))
	s.outAfter(rto, pkt{seq: 1, ack: 1, data: filler(100)})
	s.outAfter(rto, pkt{seq: 1, ack: 1, data: filler(100)})
}

func TestShrunkWindowResendsWhenItOpens(t *testing.T) {
	s := established(t)
	s.write(filler(4000))
	s.out(full(0, 3)...)
	s.in(pkt{seq: 1, ack: 1001, window: shut})
	s.outAfter(rto, pkt{seq: 1000, ack: 1})
	s.in(pkt{seq: 1, ack: 1001})
	s.out(full(1, 3)...)
}

func TestWriterIsWokenWhenAThirdIsFree(t *testing.T) {
	s := established(t)
	s.conn.SetWriteBuffer(6000)
	n, err := s.conn.Write(make([]byte, 7000))
	require.ErrorIs(t, err, ErrWouldBlock)
	require.Equal(t, 6000, n)
	s.frames()
	s.in(pkt{seq: 1, ack: 1001})
	assert.Zero(t, s.events)
	s.in(pkt{seq: 1, ack: 2001})
	assert.Equal(t, Writable, s.events)
}

func TestWriteCopiesItsBytesOnce(t *testing.T) {
	s := established(t)
	b := []byte("first")
	_, err := s.conn.Write(b)
	require.NoError(t, err)
	clear(b)
	s.out(pkt{seq: 1, ack: 1, data: "first"})
	s.outAfter(rto, pkt{seq: 1, ack: 1, data: "first"})
}
