package tcpip

import (
	"io"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/duet/duet/tcpip/internal/rapidseed"
	"github.com/duet/duet/tcpip/internal/receiver"
	"github.com/duet/duet/tcpip/internal/segment"
)

func TestEarlyFinWaitsForData(t *testing.T) {
	s := established(t)
	s.in(pkt{flags: fin, seq: 4, ack: 1})
	s.out(pkt{seq: 1, ack: 1})
	s.read("")
	s.in(pkt{seq: 1, ack: 1, data: "abc"})
	s.out(pkt{seq: 1, ack: 5})
	s.readUntil("abc", io.EOF)
}

func TestEarlyFinThatDataPassesIsForgotten(t *testing.T) {
	s := established(t)
	s.in(pkt{flags: fin, seq: 3, ack: 1}, pkt{seq: 1, ack: 1, data: "abc"})
	s.read("abc")
	assert.False(t, s.conn.rcv.HasHoles())
}

func TestReassemblyAcrossTheWrap(t *testing.T) {
	s := listening(t)
	s.irs = math.MaxUint32 - 4
	s.handshake(pkt{})
	s.in(pkt{seq: 7, ack: 1, data: "ghi"}, pkt{seq: 4, ack: 1, data: "def"}, pkt{seq: 1, ack: 1, data: "abc"})
	s.out(pkt{seq: 1, ack: 1}, pkt{seq: 1, ack: 1}, pkt{seq: 1, ack: 10})
	s.read("abcdefghi")
}

func TestFullWindowOfSmallSegmentsFirstOneLast(t *testing.T) {
	s := established(t)
	want := string(streamAt(0, 0xffff))
	for at := 5; at < len(want); at += 5 {
		s.in(pkt{seq: 1 + at, ack: 1, data: want[at : at+5]})
	}
	assert.Equal(t, 1<<16, s.Stats().BufferBytes)
	s.in(pkt{seq: 1, ack: 1, data: want[:5]})
	s.read(want)
	assert.Zero(t, s.Stats().BufferBytes)
}

func TestHolesAreBounded(t *testing.T) {
	s := established(t)
	for i := range receiver.MostRanges(1<<10) + 10 {
		s.in(pkt{seq: 2 + 2*i, ack: 1, data: "x"})
	}
	s.dropped(DropTableFull, 10)
	s.in(pkt{seq: 3, ack: 1, data: "x"}, pkt{seq: 1, ack: 1, data: "x"})
	s.read("xxxx")
}

func TestReassemblyDeliversTheLongestWholePrefix(t *testing.T) {
	rapidseed.Fix(t)
	rapid.Check(t, func(r *rapid.T) {
		s := listening(t)
		s.irs = segment.Seq(rapid.Int32Range(-3000, 10).Draw(r, "irs"))
		s.handshake(pkt{})
		want := string(streamAt(0, rapid.IntRange(1, 3000).Draw(r, "size")))
		arrived, got := make([]bool, len(want)+1), []byte{}
		for range 40 {
			start := rapid.IntRange(0, len(want)-1).Draw(r, "start")
			end := min(start+rapid.IntRange(1, 1000).Draw(r, "length"), len(want))
			p := pkt{seq: 1 + start, ack: 1, data: want[start:end]}
			if end == len(want) {
				p.flags = fin
			}
			s.in(p)
			for i := start; i < end; i++ {
				arrived[i] = true
			}
			b := make([]byte, rapid.IntRange(0, 500).Draw(r, "read"))
			n, _ := s.conn.Read(b)
			got = append(got, b[:n]...)

			whole := slices.Index(arrived, false)
			require.Equal(r, whole, len(got)+s.conn.Buffered())
			require.Equal(r, want[:len(got)], string(got))
			require.Equal(r, whole == len(want), s.conn.Ended())
			require.NoError(r, checkInvariants(s.conn))
		}
	})
}
