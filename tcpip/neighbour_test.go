package tcpip

import (
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/ip"
)

func TestDeadNeighbourFailsADial(t *testing.T) {
	s := withManualARP(t)
	s.dial()
	s.endsAfter(ip.MaxProbes * ip.ProbeInterval)
	for range ip.MaxProbes {
		s.outARP(wire.Broadcast, layers.ARPRequest, peerAddr)
	}
	assert.ErrorIs(t, s.conn.Err(), syscall.EHOSTUNREACH)
}

func TestDeadNeighbourDialledInALoopHoldsNobodyUp(t *testing.T) {
	s := withManualARP(t)
	for range 4 * ip.MaxQueuedFrames {
		s.dial()
	}
	s.flush()
	s.outARP(wire.Broadcast, layers.ARPRequest, peerAddr)
	s.dropped(DropUnresolved, 3*ip.MaxQueuedFrames)

	s.peer = netip.AddrPortFrom(farAddr, 80)
	s.dial()
	s.flush()
	s.outARP(wire.Broadcast, layers.ARPRequest, gatewayAddr)
	s.inARP(layers.ARPReply, peerMAC, gatewayAddr, ourAddr)
	s.out(pkt{flags: syn})
}

func TestNeighboursAndTheirFramesAreBounded(t *testing.T) {
	s := established(t)
	u, _ := s.bindUDP(netip.AddrPort{})
	payload, addr := make([]byte, 1400), netip.MustParseAddr("198.18.1.0")
	for range ip.MaxNeighbours + 100 {
		for range 3 {
			require.NoError(t, u.Send(payload, netip.AddrPortFrom(addr, 9)))
		}
		addr, s.staged = addr.Next(), nil
	}
	assert.Len(t, neighboursOf(s.Stack), ip.MaxNeighbours)
	assert.Less(t, s.ip.Neighbours.QueuedBytes(), ip.MaxQueuedBytes+ip.MaxNeighbours*1000)

	require.NotContains(t, neighboursOf(s.Stack), peerAddr)
	s.write("still here")
	s.out(pkt{seq: 1, ack: 1, data: "still here"})
}

func TestAgedEntryIsPolledThenForgotten(t *testing.T) {
	s := newScript(t)
	u, _ := s.bindUDP(netip.AddrPort{})
	send := func() {
		require.NoError(t, u.Send([]byte("x"), s.peer))
		s.flush()
	}
	send()
	s.frames()
	s.manualARP = true
	s.wait(ip.TrustFor + time.Second)
	send()
	s.outARP(peerMAC, layers.ARPRequest, peerAddr)
	assert.Equal(t, peerMAC, dstMAC(s.oneFrame()))
	s.wait(time.Minute)
	assert.Len(t, s.frames(), ip.MaxProbes-1)
	send()
	s.outARP(wire.Broadcast, layers.ARPRequest, peerAddr)
	s.silent()
}

func TestTrafficFollowsTheGatewaysNewAddress(t *testing.T) {
	moved := nic.MAC{2, 0, 0, 0, 0, 99}
	viaGateway := func() *script {
		s := listening(t)
		s.peer = netip.AddrPortFrom(farAddr, 5000)
		s.handshake(pkt{})
		s.manualARP = true
		s.write("x")
		return s
	}

	s := viaGateway()
	s.inARP(layers.ARPRequest, moved, gatewayAddr, gatewayAddr)
	assert.Equal(t, moved, dstMAC(s.oneFrame()), "announced")

	s = viaGateway()
	took := s.runUntil(time.Minute, func() bool {
		return slices.ContainsFunc(s.sent, func(p gopacket.Packet) bool { return dstMAC(p) == wire.Broadcast })
	})
	assert.Less(t, took, time.Second, "virtual time")
	s.frames()
	s.inARP(layers.ARPReply, moved, gatewayAddr, ourAddr)
	s.sendsAfter(4 * rto)
	assert.Equal(t, moved, dstMAC(s.sent[len(s.sent)-1]), "unannounced")
}

func TestFloodsEvictNeitherRoutersNorNeighboursInUse(t *testing.T) {
	for name, flood := range map[string]func(s *script, from netip.Addr){
		"ARP requests": func(s *script, from netip.Addr) { s.inARP(layers.ARPRequest, peerMAC, from, ourAddr) },
		"SYNs": func(s *script, from netip.Addr) {
			s.peer = netip.AddrPortFrom(from, 5000)
			s.in(pkt{flags: syn})
			s.Output()
		},
		"busy hosts": func(s *script, from netip.Addr) {
			s.SetNeighbour(from, peerMAC)
			path, err := s.ip.Route(ourAddr, from)
			require.NoError(t, err)
			for range ip.BusyFrames {
				s.ip.Stage(&path, wire.ProtoUDP, wire.UDPLen, nic.Offload{}, nil, false)
			}
		},
	} {
		s := established(t)
		s.write("x")
		s.frames()
		s.in(pkt{seq: 1, ack: 2})
		s.inARP(layers.ARPRequest, peerMAC, gatewayAddr, ourAddr)
		gateway, err := s.ip.Route(ourAddr, gatewayAddr)
		require.NoError(t, err)
		peer := s.conn.path
		from := netip.MustParseAddr("198.18.1.0")
		for range 2 * ip.MaxNeighbours {
			flood(s, from)
			from, s.staged = from.Next(), nil
		}
		assert.False(t, *field[bool](&gateway, "hop.evicted") || *field[bool](&peer, "hop.evicted"), name)
		assert.Len(t, neighboursOf(s.Stack), ip.MaxNeighbours+1, name)
		assert.Contains(t, neighboursOf(s.Stack), from.Prev(), name)
	}
}
