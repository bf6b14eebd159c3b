package tcpip

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/nic/wire"
)

const markable, congestionMark = 2, 3

func withECN(t *testing.T) *script {
	return establishedBy(t, pkt{flags: wire.ECE | wire.CWR, mss: 1000, sackOK: true})
}

// RFC 3168 section 6.1.1.
func TestECNIsOffUnlessAskedFor(t *testing.T) {
	s := established(t)
	s.in(pkt{seq: 1, ack: 1, data: "a", ecn: congestionMark})
	s.write("b")
	assert.Zero(t, s.out(pkt{seq: 1, ack: 2, data: "b"}).ecn)
}

// RFC 3168 sections 6.1.4 and 6.1.5.
func TestOnlyNewDataIsMarkable(t *testing.T) {
	s := withECN(t)
	s.write("a")
	assert.EqualValues(t, markable, s.out(pkt{seq: 1, ack: 1, data: "a"}).ecn)
	assert.Zero(t, s.outAfter(rto, pkt{seq: 1, ack: 1, data: "a"}).ecn)
	s.in(pkt{seq: 1, ack: 2, data: "b"})
	assert.Zero(t, s.outAfter(0, pkt{seq: 2, ack: 2}).ecn)
}

// RFC 3168 section 6.1.3.
func TestMarkIsEchoedUntilCWR(t *testing.T) {
	s := withECN(t)
	s.in(pkt{seq: 1, ack: 1, data: "a", ecn: congestionMark})
	s.out(pkt{flags: wire.ACK | wire.ECE, seq: 1, ack: 2})
	s.in(pkt{seq: 2, ack: 1, data: "b", ecn: markable})
	s.out(pkt{flags: wire.ACK | wire.ECE, seq: 1, ack: 3})
	s.in(pkt{flags: wire.ACK | wire.CWR, seq: 3, ack: 1, data: "c", ecn: markable})
	s.out(pkt{seq: 1, ack: 4})
}

// RFC 3168 section 6.1.2.
func TestEchoReducesOnceInAWindow(t *testing.T) {
	s := withECN(t)
	s.sends(0, 9)
	s.in(pkt{flags: wire.ACK | wire.ECE, seq: 1, ack: 2001}, pkt{flags: wire.ACK | wire.ECE, seq: 1, ack: 10_001})
	s.write(filler(10_000))
	want := full(10, 16)
	want[0].flags = wire.ACK | wire.CWR
	s.out(want...)
	s.in(pkt{flags: wire.ACK | wire.ECE, seq: 1, ack: 11_001})
	assert.Equal(t, 4900, cwnd(s.conn))
}
