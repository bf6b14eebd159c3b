package tcpip

import (
	"testing"
	"time"

	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/segment"
	"github.com/duet/duet/tcpip/internal/timestamp"
)

// crowded is a listener whose backlog seems full, and the cookie that it gave to a SYN.
func crowded(t *testing.T, options pkt) (*script, pkt) {
	s := listening(t)
	s.listener.halfOpen = Backlog
	options.flags |= syn
	s.in(options)
	answer := s.out(pkt{flags: synAck | options.flags&wire.ECE, ack: 1})
	assert.Zero(t, s.Stats().Conns)
	return s, answer
}

// RFC 4987 section 3.6.
func TestCookieKeepsTheOptions(t *testing.T) {
	s, answer := crowded(t, pkt{flags: wire.ECE | wire.CWR, mss: 1450, scale: 9, ts: 7, sackOK: true})
	assert.True(t, answer.sackOK)
	assert.Equal(t, segment.WindowScale, answer.scale)
	s.in(pkt{seq: 1, ack: 1, data: "hello", window: 10, ts: 8, echo: answer.ts})
	s.accept()
	s.read("hello")
	assert.EqualValues(t, 10<<9, s.conn.snd.Window())
	assert.True(t, *field[bool](s.conn.snd.Flight(), "sack"))
	s.write(filler(1428))
	reply := s.out(pkt{seq: 1, ack: 6, data: filler(1428)})
	assert.EqualValues(t, markable, reply.ecn)
	assert.False(t, timestamp.Before(reply.ts, answer.ts))
}

func TestCookieWithoutTimestampsKeepsOnlyTheMSS(t *testing.T) {
	s, answer := crowded(t, pkt{mss: 1460, scale: 9, sackOK: true})
	assert.False(t, answer.sackOK)
	assert.Zero(t, answer.scale)
	s.wait(cookiePeriod)
	s.in(pkt{seq: 1, ack: 1})
	s.accept()
	assert.Equal(t, 1460, s.conn.mss())
}

func TestWrongOrOldCookieIsRefused(t *testing.T) {
	s, answer := crowded(t, pkt{mss: 1460, ts: 7})
	for _, p := range []pkt{{seq: 1, ack: 2, echo: answer.ts}, {seq: 1, ack: 9, echo: answer.ts}, {seq: 1, ack: 1, echo: answer.ts ^ cookieSACK}} {
		p.ts = 8
		s.in(p)
		s.out(pkt{flags: rst, seq: p.ack})
	}
	s.wait(2*cookiePeriod - time.Second)
	s.in(pkt{seq: 1, ack: 1, ts: 8, echo: answer.ts})
	s.out(pkt{flags: rst, seq: 1})
}

func TestClientsConnectWhileHandshakesPileUp(t *testing.T) {
	s := listening(t)
	s.Attach(nil, *s.ip.Link.Info())
	for i := range 2 * Backlog {
		s.from(10_000 + i)
		s.in(pkt{flags: syn})
	}
	s.wait(time.Millisecond)
	s.inARP(layers.ARPReply, peerMAC, peerAddr, ourAddr)
	s.Attach(s, *s.ip.Link.Info())
	s.from(5000)
	s.handshake(pkt{mss: 1460, ts: 1})
	assert.Equal(t, Backlog+1, s.Stats().Conns)
}

func TestCookieClientOutlivesTheLossOfItsFirstSegment(t *testing.T) {
	s, _ := crowded(t, pkt{mss: 1460})
	s.in(pkt{seq: 4, ack: 1, data: "def"})
	s.silent()
	s.in(pkt{seq: 1, ack: 1, data: "abc"}, pkt{seq: 4, ack: 1, data: "def"})
	s.accept()
	s.read("abcdef")
}

func TestCookieHoldsOnASibling(t *testing.T) {
	a, b, _ := twoSiblings(t)
	a.listen()
	b.listen()
	b.listener.ShareCookies(a.listener)
	a.listener.halfOpen = Backlog
	a.in(pkt{flags: syn})
	a.out(pkt{flags: synAck, ack: 1})
	b.iss = a.iss
	b.in(pkt{seq: 4, ack: 1, data: "def"})
	b.silent()
	b.in(pkt{seq: 1, ack: 1, data: "abc"})
	b.accept()
	b.read("abc")
}

func TestASharedClientHandsBackOnlyWhatNoCookieExplains(t *testing.T) {
	s, _ := crowded(t, pkt{mss: 1460})
	*field[Role](&s.ip, "role") = RoleClient
	s.in(pkt{seq: 4, ack: 1, data: "def"}, pkt{seq: 7, ack: 1}, pkt{flags: fin, seq: 7, ack: 1})
	assert.Empty(t, s.staged)
	s.in(pkt{seq: 4, ack: 1 << 30, data: "for the port's last holder"})
	require.Len(t, s.staged, 1)
	assert.Equal(t, wire.HandBack, wire.Ethernet(s.staged[0].data).Dst())
}

func TestStaleConnectionIsResetWhileCookiesAreOut(t *testing.T) {
	s, _ := crowded(t, pkt{mss: 1460})
	s.in(pkt{seq: 500, ack: 1 << 30, data: "old"})
	s.out(pkt{flags: rst, seq: 1 << 30})
}

func TestCookieOpensNothingThatTheFirewallHasNotAdmitted(t *testing.T) {
	s, _ := crowded(t, pkt{mss: 1460})
	ack := s.tcpFrame(pkt{seq: 1, ack: 1})
	wire.Ethernet(ack).Put(ourMAC, wire.Unadmitted, wire.TypeIPv4)
	s.inFrame(ack)
	s.out(pkt{flags: rst, seq: 1})
	assert.Nil(t, s.listener.Accept())
	s.in(pkt{seq: 1, ack: 1})
	s.accept()
}
