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
)

func TestDeadNeighbourFailsADial(t *testing.T) {
	s := withManualARP(t)
	s.dial()
	s.endsAfter(maxProbes * probeInterval)
	for range maxProbes {
		s.outARP(wire.Broadcast, layers.ARPRequest, peerAddr)
	}
	assert.ErrorIs(t, s.conn.Err(), syscall.EHOSTUNREACH)
}

func TestDeadNeighbourDialledInALoopHoldsNobodyUp(t *testing.T) {
	s := withManualARP(t)
	for range 4 * maxParkedFrames {
		s.dial()
	}
	s.flush()
	s.outARP(wire.Broadcast, layers.ARPRequest, peerAddr)
	s.dropped(DropUnresolved, 3*maxParkedFrames)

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
	for range maxNeighbours + 100 {
		for range 3 {
			require.NoError(t, u.Send(payload, netip.AddrPortFrom(addr, 9)))
		}
		addr, s.staged = addr.Next(), nil
	}
	assert.Len(t, s.neighbours.byAddr, maxNeighbours)
	assert.Less(t, s.neighbours.parkedBytes, maxParkedBytes+maxNeighbours*1000)

	require.NotContains(t, s.neighbours.byAddr, peerAddr)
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
	s.wait(trustFor + time.Second)
	send()
	s.outARP(peerMAC, layers.ARPRequest, peerAddr)
	assert.Equal(t, peerMAC, dstMAC(s.oneFrame()))
	s.wait(time.Minute)
	assert.Len(t, s.frames(), maxProbes-1)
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
			for range busyFrames {
				s.neighbour(from).use()
			}
		},
	} {
		s := established(t)
		s.write("x")
		s.frames()
		s.in(pkt{seq: 1, ack: 2})
		s.inARP(layers.ARPRequest, peerMAC, gatewayAddr, ourAddr)
		gateway, peer := s.neighbour(gatewayAddr), s.neighbour(peerAddr)
		from := netip.MustParseAddr("198.18.1.0")
		for range 2 * maxNeighbours {
			flood(s, from)
			from, s.staged = from.Next(), nil
		}
		assert.False(t, gateway.evicted || peer.evicted, name)
		assert.Len(t, s.neighbours.byAddr, maxNeighbours+1, name)
		assert.Contains(t, s.neighbours.byAddr, from.Prev(), name)
	}
}

func TestRegularsThatFallIdleGiveWay(t *testing.T) {
	s := newScript(t)
	next := netip.MustParseAddr("198.18.1.0")
	add := func(count int, busy bool) {
		for range count {
			if n := s.neighbour(next); busy {
				n.confirmed = s.now
			}
			next = next.Next()
		}
	}
	add(2*maxNeighbours, true)
	s.wait(busyFor)
	add(maxNeighbours, false)
	add(1, true)
	latecomer := next.Prev()
	add(2*maxNeighbours, false)
	assert.Contains(t, s.neighbours.byAddr, latecomer)
}
