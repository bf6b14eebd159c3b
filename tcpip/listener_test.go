package tcpip

import (
	"net/netip"
	"testing"
	"time"

	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/segment"
)

func TestListenerOpensOnlyForAPlainSyn(t *testing.T) {
	s := listening(t)
	s.in(pkt{flags: syn | wire.FIN}, pkt{flags: wire.FIN})
	s.silent()
	s.in(pkt{flags: synAck, ack: 5})
	s.out(pkt{flags: rst, seq: 5})
	assert.Zero(t, s.Stats().Conns)
}

func (s *script) from(port int) { s.peer = netip.AddrPortFrom(s.peer.Addr(), uint16(port)) }

func TestFullAcceptQueueDropsWithoutReset(t *testing.T) {
	s := listening(t)
	s.in(pkt{flags: syn})
	s.out(pkt{flags: synAck, ack: 1})
	slow, slowISS := s.peer, s.iss
	for i := range Backlog {
		s.from(10_000 + i)
		s.in(pkt{flags: syn})
		s.Output()
		s.iss, s.staged = segment.Seq(wire.TCP(s.staged[0].data[transportStart:]).Seq()), nil
		s.in(pkt{seq: 1, ack: 1})
	}
	s.from(9999)
	s.in(pkt{flags: syn})
	s.peer, s.iss = slow, slowISS
	s.in(pkt{seq: 1, ack: 1})
	s.silent()
	s.dropped(DropBacklogFull, 2)

	s.accept()
	s.outAfter(time.Second, pkt{flags: synAck, ack: 1})
	s.in(pkt{seq: 1, ack: 1})
	assert.Equal(t, Backlog, s.listener.ready.Len())
}

func TestUnfinishedHandshakesExpire(t *testing.T) {
	s := listening(t)
	s.Attach(nil, *s.ip.Link.Info())
	for i := range Backlog + 100 {
		s.from(10_000 + i)
		s.in(pkt{flags: syn})
	}
	assert.Equal(t, Backlog, s.Stats().Conns)
	s.inARP(layers.ARPReply, peerMAC, peerAddr, ourAddr)
	s.endsAfter(63 * time.Second)
	s.wait(time.Minute)
	requireEmpty(t, s.Stack)
	s.Attach(s, *s.ip.Link.Info())
	s.handshake(pkt{})
}

func TestResetFreesABacklogSlot(t *testing.T) {
	s := listening(t)
	s.in(pkt{flags: syn})
	s.out(pkt{flags: synAck, ack: 1})
	s.in(pkt{flags: rst, seq: 1})
	assert.Zero(t, s.listener.halfOpen)
	assert.Nil(t, s.listener.Accept())
}

func TestClosedListenerResetsWhatItHeld(t *testing.T) {
	for name, next := range map[string][]pkt{"waiting": nil, "ACK": {{seq: 1, ack: 1}}, "SYN again": {{flags: syn}}} {
		t.Run(name, func(t *testing.T) {
			s := listening(t)
			s.in(pkt{flags: syn})
			s.out(pkt{flags: synAck, ack: 1})
			if next == nil {
				s.in(pkt{seq: 1, ack: 1})
			}
			s.listener.Close()
			s.in(next...)
			s.out(pkt{flags: rstAck, seq: 1, ack: 1})
			assert.Zero(t, s.Stats().Conns)
			s.listen()
		})
	}
}

// RFC 1122 section 4.2.3.9.
func TestHandshakeOutlivesAnUnreachableClient(t *testing.T) {
	s := listening(t)
	s.in(pkt{flags: syn})
	s.out(pkt{flags: synAck, ack: 1})
	s.manualARP = true
	s.wait(20 * time.Second)
	assert.Positive(t, s.Stats().Drops[DropUnresolved])
	s.in(pkt{seq: 1, ack: 1})
	s.accept()
}
