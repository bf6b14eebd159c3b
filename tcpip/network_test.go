package tcpip

import (
	"fmt"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/ip"
)

// A spyObserver is an Observer.
type spyObserver struct {
	changes   int
	solicited []netip.Addr
}

func (w *spyObserver) NetworkChanged()         { w.changes++ }
func (w *spyObserver) Solicit(addr netip.Addr) { w.solicited = append(w.solicited, addr) }

func TestOpenConnectionsFollowANewRoute(t *testing.T) {
	for _, far := range []netip.Addr{farAddr, farIP6} {
		s, otherMAC := overIPv6(t), nic.MAC{2, 5: 99}
		s.listen()
		s.peer = netip.AddrPortFrom(far, 5000)
		s.handshake(pkt{})
		s.SetNeighbour(addrOf("fe80::99"), otherMAC)
		s.SetNetwork(dualStack, append([]Route{{To: netip.PrefixFrom(far, far.BitLen()), Via: addrOf("fe80::99")}}, dualRoutes...))
		s.write("x")
		assert.Equal(t, otherMAC, dstMAC(s.oneFrame()))
	}
}

func TestAConnectionWaitsForItsAddressOrRouteToReturn(t *testing.T) {
	for name, take := range map[string]func(*script){
		"address": func(s *script) { s.SetNetwork(prefixes("198.18.0.9/16"), dualRoutes) },
		"route":   func(s *script) { s.SetNetwork(dualStack[:1], nil) },
	} {
		s := listening(t)
		s.peer = netip.AddrPortFrom(farAddr, 5000)
		s.handshake(pkt{})
		take(s)
		s.write("x")
		s.silent()
		assert.EqualValues(t, 1, s.Stats().Drops[DropNoRoute], name)
		s.SetNetwork(dualStack[:1], dualRoutes)
		s.outAfter(rto, pkt{seq: 1, ack: 1, data: "x"})
	}
}

func TestAChangeOfRoutesKeepsWaitingFrames(t *testing.T) {
	s := withManualARP(t)
	s.dial()
	s.frames()
	s.SetNetwork(dualStack[:1], nil)
	s.inARP(layers.ARPReply, peerMAC, peerAddr, ourAddr)
	s.out(pkt{flags: syn})
	assert.Zero(t, s.ip.Neighbours.QueuedBytes())
}

func TestASocketKeepsItsPortWhileItsAddressIsAway(t *testing.T) {
	s := newScript(t)
	u, err := s.BindUDP(netip.AddrPortFrom(ourAddr, 80), netip.AddrPort{}, new(inbox))
	require.NoError(t, err)
	s.SetNetwork(prefixes("198.18.0.9/16"), nil)
	assert.ErrorIs(t, u.Send(nil, s.peer), syscall.EADDRNOTAVAIL)
	_, err = s.BindUDP(wildcard(80), netip.AddrPort{}, new(inbox))
	assert.ErrorIs(t, err, syscall.EADDRINUSE)
}

func TestTheObserverHearsOfEachChangeAndNoOthers(t *testing.T) {
	w := new(spyObserver)
	s := settled(t, Config{Autoconfigure: true, Observer: w})
	var u *UDPSocket
	advertise := func() { s.inRA(routerIP6, 1800, prefixOption("2001:2:0:5::/64", autonomous, 600, 600)) }
	give := func() { s.SetNetwork(dualStack, dualRoutes) }
	wait := func(d time.Duration) func() { return func() { s.wait(d) } }
	for i, step := range []func(){
		give, give, wait(2 * time.Second), advertise, wait(2 * time.Second), advertise, give, wait(time.Minute), wait(time.Hour),
		func() { u, _ = s.BindDHCP(new(inbox)) }, func() { _ = u.Join(group4) }, func() { _ = u.Leave(group4) }, func() { u.Close() },
		func() { s.Attach(s, *s.ip.Link.Info()) }, s.Announce, func() { s.SetNetwork(nil, nil) },
	} {
		before := fmt.Sprint(s.Network(), s.Filter())
		w.changes = 0
		step()
		assert.Equal(t, fmt.Sprint(s.Network(), s.Filter()) != before, w.changes > 0, "step %d", i)
	}
}

func TestIPv6IsOnOnlyWhileItHasAnAddress(t *testing.T) {
	s := overIPv6(t)
	assert.Len(t, s.Network().Addrs, 3)
	s.SetNetwork(dualStack[:1], nil)
	assert.Equal(t, nic.Filter{Addrs: []netip.Addr{ourAddr}}, s.Filter())
}

func TestAStackOnKernelAddressesAsksItsObserverForNeighbours(t *testing.T) {
	for _, peer := range []netip.Addr{peerAddr, peerIP6} {
		w := new(spyObserver)
		s := settled(t, Config{Addrs: dualStack, Role: RoleKernelClient, Observer: w})
		s.manualARP, s.peer = true, netip.AddrPortFrom(peer, 5000)
		s.inARP(layers.ARPRequest, peerMAC, peerAddr, ourAddr)
		s.in(pkt{flags: syn})
		s.silent()
		assert.Equal(t, []netip.Addr{peer}, w.solicited)
		s.SetNeighbour(peer, peerMAC)
		s.out(pkt{flags: rstAck, ack: 1})
		for range 2 {
			s.wait(time.Minute)
			s.in(pkt{flags: syn})
			s.out(pkt{flags: rstAck, ack: 1})
		}
		assert.Len(t, w.solicited, 1+ip.MaxProbes+1, "it asks again, and never forgets by itself")
		s.SetNeighbour(peer, nic.MAC{})
		s.in(pkt{flags: syn})
		s.silent()

		s.SetEphemeral([]PortBlock{{40000, 1}})
		s.listen()
		s.peer = netip.AddrPortFrom(s.source(peerIP6), 80)
		s.dial()
		for s.Output() == Busy {
		}
		s.inState(Established)
	}
}

// RFC 2131 section 4.1.
func TestDHCPWorksWithoutAnAddress(t *testing.T) {
	s, in := scriptOf(t, Config{}), new(inbox)
	u, err := s.BindDHCP(in)
	require.NoError(t, err)
	assert.Equal(t, nic.Filter{DHCP: true, BroadcastPorts: []uint16{68}}, s.Filter())
	source := func() string {
		require.NoError(t, u.Send([]byte("discover"), netip.AddrPortFrom(wire.LimitedBroadcast, 67)))
		return s.oneFrame().NetworkLayer().NetworkFlow().Src().String()
	}
	assert.Equal(t, "0.0.0.0", source())
	for _, s.port = range []uint16{68, 69} {
		s.inFrame(s.datagramTo(ourAddr, "unicast"))
		s.inFrame(s.datagramTo(wire.LimitedBroadcast, "broadcast"))
	}
	assert.Equal(t, inbox{"198.18.0.2:5000 unicast", "198.18.0.2:5000 broadcast"}, *in)
	s.SetNetwork(dualStack[:1], nil)
	assert.Equal(t, "198.18.0.1", source())

	u.Close()
	s.port = 68
	_, in = s.bindUDP(netip.AddrPort{})
	s.inFrame(s.datagramTo(gatewayAddr, "another host's"))
	assert.Empty(t, *in)
	s.silent()
}
