package tcpip

import (
	"bytes"
	"syscall"
	"testing"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/tcpip/internal/ip"
)

func (s *script) inICMP(kind, code uint8, rest uint16, payload []byte) {
	m := &layers.ICMPv4{TypeCode: layers.CreateICMPv4TypeCode(kind, code), Seq: rest}
	s.inFrame(s.ipFrame(s.ipToUs(layers.IPProtocolICMPv4), m, gopacket.Payload(payload)))
}

func (s *script) outICMP(kind, code uint8) *layers.ICMPv4 {
	s.t.Helper()
	m := s.oneFrame().Layer(layers.LayerTypeICMPv4).(*layers.ICMPv4)
	require.Equal(s.t, layers.CreateICMPv4TypeCode(kind, code), m.TypeCode)
	return m
}

// quoteOf returns the least that an error says of a packet.
func quoteOf(p gopacket.Packet) []byte { return p.Data()[nic.HeaderLen : transportStart+8] }

const unreachable = layers.ICMPv4TypeDestinationUnreachable

func TestEcho(t *testing.T) {
	s := newScript(t)
	for _, size := range []int{1, 56, 1472} {
		s.inICMP(layers.ICMPv4TypeEchoRequest, 0, 7, streamAt(0, size))
		reply := s.outICMP(layers.ICMPv4TypeEchoReply, 0)
		assert.EqualValues(t, 7, reply.Seq)
		assert.Equal(t, streamAt(0, size), reply.Payload)
	}
	s.inICMP(layers.ICMPv4TypeEchoReply, 0, 7, nil)
	s.inICMP(unreachable, layers.ICMPv4CodePort, 0, nil)
	s.silent()
}

func TestUnreachablesAreSentAtALimitedRate(t *testing.T) {
	s := newScript(t)
	s.inFrame(s.ipFrame(s.ipToUs(layers.IPProtocolSCTP), gopacket.Payload("12345678")))
	s.outICMP(unreachable, layers.ICMPv4CodeProtocol)

	frame := s.udpFrame(filler(1400))
	s.inFrame(frame)
	assert.Equal(t, frame[nic.HeaderLen:][:548], s.outICMP(unreachable, layers.ICMPv4CodePort).Payload)

	s.wait(time.Second)
	for range 2 * ip.ErrorBurst {
		s.inFrame(frame)
	}
	assert.Len(t, s.frames(), ip.ErrorBurst)
}

func TestUnreachableEndsADial(t *testing.T) {
	for code, want := range map[uint8]error{
		layers.ICMPv4CodeNet: syscall.ENETUNREACH, layers.ICMPv4CodeHost: syscall.EHOSTUNREACH,
		layers.ICMPv4CodeProtocol: syscall.ENOPROTOOPT, layers.ICMPv4CodePort: syscall.ECONNREFUSED,
	} {
		s := newScript(t)
		s.dial()
		quote := quoteOf(s.oneFrame())
		guess := bytes.Clone(quote)
		guess[len(guess)-1]++
		s.inICMP(unreachable, code, 0, guess)
		s.inState(SynSent)
		s.inICMP(unreachable, code, 0, quote)
		assert.Equal(t, want, s.conn.Err())
	}
}

func TestUnreachableOnlyExplainsALaterTimeout(t *testing.T) {
	s := established(t)
	s.write("x")
	s.inICMP(unreachable, layers.ICMPv4CodeHost, 0, quoteOf(s.oneFrame()))
	s.inState(Established)
	s.wait(time.Hour)
	assert.ErrorIs(t, s.conn.Err(), syscall.EHOSTUNREACH)
}

func TestPathMTUShrinksSegmentsWithinReason(t *testing.T) {
	for mtu, want := range map[uint16]int{840: 800, 68: 536} {
		s := established(t)
		s.write(filler(1000))
		s.inICMP(unreachable, layers.ICMPv4CodeFragmentationNeeded, mtu, quoteOf(s.oneFrame()))
		s.out(pkt{seq: 1, ack: 1, data: filler(want)}, pkt{seq: 1 + want, ack: 1, data: filler(1000 - want)})
	}
}
