package tcpip

import (
	"net/netip"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

func (s *script) outARP(to nic.MAC, operation uint16, target netip.Addr) {
	s.t.Helper()
	require.NotEmpty(s.t, s.sent)
	packet := s.sent[0]
	s.sent = s.sent[1:]
	arp, ok := packet.Layer(layers.LayerTypeARP).(*layers.ARP)
	require.True(s.t, ok, packet)
	require.Equal(s.t, to, dstMAC(packet))
	require.Equal(s.t, operation, arp.Operation)
	require.Equal(s.t, ourMAC[:], arp.SourceHwAddress)
	require.Equal(s.t, ourAddr.AsSlice(), arp.SourceProtAddress)
	require.Equal(s.t, target.AsSlice(), arp.DstProtAddress)
}

func dstMAC(packet gopacket.Packet) nic.MAC {
	return nic.MAC(packet.LinkLayer().(*layers.Ethernet).DstMAC)
}

func withManualARP(t *testing.T) *script {
	s := newScript(t)
	s.manualARP = true
	return s
}

func TestARPRequestIsAnsweredAndLearnt(t *testing.T) {
	s := withManualARP(t)
	s.inARP(layers.ARPRequest, peerMAC, peerAddr, ourAddr)
	s.flush()
	s.outARP(peerMAC, layers.ARPReply, peerAddr)
	s.dial()
	assert.Equal(t, peerMAC, dstMAC(s.oneFrame()))
}

func TestAddressProbeIsAnswered(t *testing.T) {
	s := withManualARP(t)
	s.inARP(layers.ARPRequest, peerMAC, netip.IPv4Unspecified(), ourAddr)
	s.flush()
	s.outARP(peerMAC, layers.ARPReply, netip.IPv4Unspecified())
}

func TestARPThatTeachesNothing(t *testing.T) {
	s := withManualARP(t)
	s.inARP(layers.ARPRequest, peerMAC, peerAddr, gatewayAddr)
	s.inARP(layers.ARPReply, peerMAC, peerAddr, ourAddr)
	s.inARP(layers.ARPRequest, wire.Broadcast, peerAddr, ourAddr)
	s.inARP(layers.ARPRequest, peerMAC, ourAddr, ourAddr)
	s.silent()
	assert.Empty(t, neighboursOf(s.Stack))
}

func TestAnnounce(t *testing.T) {
	s := withManualARP(t)
	s.Announce()
	s.flush()
	s.outARP(wire.Broadcast, layers.ARPRequest, ourAddr)
}

// RFC 5227 section 2.1.1.
func TestAProbeFindsAnotherHolder(t *testing.T) {
	s := withManualARP(t)
	for _, mac := range []nic.MAC{peerMAC, ourMAC} {
		s.Probe(peerAddr)
		probe := s.oneFrame().Layer(layers.LayerTypeARP).(*layers.ARP)
		assert.Equal(t, [][]byte{{0, 0, 0, 0}, peerAddr.AsSlice()}, [][]byte{probe.SourceProtAddress, probe.DstProtAddress})
		_, found := s.Holder(peerAddr)
		assert.False(t, found)
		s.inARP(layers.ARPReply, mac, peerAddr, netip.IPv4Unspecified())
		_, found = s.Holder(peerAddr)
		assert.Equal(t, mac != ourMAC, found, "a cloud's switch may answer on our behalf")
	}
}
