package tcpip

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

// reports plays n bytes from at, and expects an ACK with these blocks.
func (s *script) reports(at, n, ack int, edges ...int) {
	s.t.Helper()
	s.in(pkt{seq: at, ack: 1, data: filler(n)})
	require.Equal(s.t, edges, s.out(pkt{seq: 1, ack: ack}).sack)
}

// RFC 2018 section 2.
func TestSACKNeedsBothSides(t *testing.T) {
	s := newScript(t)
	s.dial()
	assert.True(t, s.out(pkt{flags: syn}).sackOK)
	for _, offered := range []bool{true, false} {
		s = listening(t)
		s.in(pkt{flags: syn, sackOK: offered})
		assert.Equal(t, offered, s.out(pkt{flags: synAck, ack: 1}).sackOK)
	}
	established(t).reports(11, 10, 1)
}

// RFC 2018 section 4.
func TestLatestBlockIsReportedFirst(t *testing.T) {
	s := withSACK(t, 0)
	s.reports(11, 10, 1, 11, 21)
	s.reports(31, 10, 1, 31, 41, 11, 21)
	s.reports(51, 10, 1, 51, 61, 31, 41, 11, 21)
	s.reports(21, 10, 1, 11, 41, 51, 61)
	s.reports(1, 10, 41, 51, 61)
	s.reports(41, 10, 61)
}

// RFC 2883 sections 4.1 and 4.2.
func TestDuplicatesAreReportedOnce(t *testing.T) {
	s := withSACK(t, 0)
	s.reports(1, 20, 21)
	s.reports(1, 10, 21, 1, 11)
	s.reports(11, 10, 21, 11, 21)
	s.reports(11, 20, 31, 11, 21)
	s.reports(41, 20, 31, 41, 61)
	s.reports(51, 10, 31, 51, 61, 41, 61)
	s.reports(31, 20, 61, 41, 51)
	s.reports(61, 10, 71)
}

// RFC 6691 section 2.
func TestBlocksNeverPushAFrameOverTheMTU(t *testing.T) {
	s := establishedBy(t, pkt{mss: 1460, ts: 1, sackOK: true})
	for i := range 6 {
		s.in(pkt{seq: 11 + 20*i, ack: 1, data: filler(10), ts: 1})
	}
	assert.Len(t, s.segments()[5].sack, 2*3)
	for size, blocks := range map[int]int{1448: 0, 1437: 0, 1436: 1, 1421: 2, 1420: 3} {
		s.write(filler(size))
		assert.Len(t, s.segments()[0].sack, 2*blocks, size)
	}
	s.Attach(s, nic.Info{MAC: ourMAC, MTU: 1500, Checksum: true, Segmentation: true})
	s.write(filler(4000))
	s.Output()
	assert.Equal(t, nic.HeaderLen+1500, int(s.staged[0].offload.PayloadStart+s.staged[0].offload.SegmentSize))
	assert.Empty(t, wire.TCP(s.staged[0].data[transportStart:]).Options().SACK)
}
