package tcpip

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/ip"
)

func autoconfiguring(t *testing.T) *script { return settled(t, Config{Autoconfigure: true}) }

func serversOption(lifetime uint32, addrs ...netip.Addr) layers.ICMPv6Option {
	option := layers.ICMPv6Option{Type: 25, Data: append([]byte{0, 0}, words(lifetime)...)}
	for _, addr := range addrs {
		option.Data = append(option.Data, addr.AsSlice()...)
	}
	return option
}

func routeOption(prefix string, flags uint8, lifetime uint32) layers.ICMPv6Option {
	p := netip.MustParsePrefix(prefix)
	return layers.ICMPv6Option{Type: 24, Data: slices.Concat([]byte{byte(p.Bits()), flags}, words(lifetime), p.Addr().AsSlice()[:8])}
}

func (s *script) hopTo(remote netip.Addr) netip.Addr {
	_, hop, _ := s.ip.RouteTo(remote)
	return hop
}

// RFC 4861 section 6.3.7; RFC 7559.
func TestRoutersAreSolicitedUntilOneAnswers(t *testing.T) {
	s := scriptOf(t, Config{Autoconfigure: true})
	assert.Contains(t, s.discovery(), ":: > ff02::2 333300000002: any router")
	s.wait(3 * time.Second)
	assert.Equal(t, []string{fmt.Sprint(s.ip.Addrs.LinkLocal(), " > ff02::2 333300000002: any router option 1")}, s.discovery())
	s.wait(time.Minute)
	assert.Len(t, s.discovery(), 4, "after 4, 12, 28 and 60 seconds")
	s.inRA(routerIP6, 1800)
	s.wait(1799 * time.Second)
	s.silent()
	s.wait(2 * time.Second)
	assert.Len(t, s.discovery(), 1, "the router has expired")
}

func TestAnAdvertisementConfiguresTheStack(t *testing.T) {
	s := autoconfiguring(t)
	s.inRA(routerIP6, 100, macOption(layers.ICMPv6OptSourceAddress, peerMAC)[0], mtuOption(1400), serversOption(200, peerIP6, wire.AllNodes),
		prefixOption("2001:2::/64", onLink|autonomous, 400, 400), routeOption("2001:2:0:90::/60", 0, 300))
	assert.Len(t, s.Network().Tentative, 1)
	s.wait(3 * time.Second)
	s.frames()
	s.manualARP, s.peer = true, netip.AddrPortFrom(farIP6, 80)
	s.dial()
	assert.Equal(t, 1340, s.out(pkt{flags: syn}).mss)
	assert.True(t, netip.MustParsePrefix("2001:2::/64").Contains(s.conn.LocalAddr().Addr()))
	s.conn.Abort()
	for _, want := range []string{
		"2 addresses, [2001:2::2], fe80::fe fe80::fe 2001:2::2",
		"2 addresses, [2001:2::2], invalid IP fe80::fe 2001:2::2",
		"2 addresses, [], invalid IP fe80::fe 2001:2::2",
		"2 addresses, [], invalid IP invalid IP 2001:2::2",
		"1 addresses, [], invalid IP invalid IP invalid IP",
	} {
		n := s.Network()
		assert.Equal(t, want, fmt.Sprintf("%d addresses, %v, %v %v %v", len(n.Addrs), n.DNS, s.hopTo(addrOf("2001:2:0:ffff::1")), s.hopTo(farIP6), s.hopTo(peerIP6)))
		s.wait(100 * time.Second)
	}
}

// RFC 7217 section 5.
func TestIdentifiersAreStableAndDifferByPrefixAndIdentity(t *testing.T) {
	identifiers := func(identity string, seed byte) (ids []string) {
		s := settled(t, Config{Autoconfigure: true, Identity: identity, Seed: [32]byte{seed}})
		s.inRA(routerIP6, 0, prefixOption("2001:2::/64", autonomous, 9, 9), prefixOption("2001:2:0:1::/64", autonomous, 9, 9))
		for _, addr := range s.Filter().Addrs {
			ids = append(ids, string(addr.AsSlice()[8:]))
		}
		return ids
	}
	assert.Equal(t, identifiers("a", 1), identifiers("a", 2))
	assert.Len(t, slices.Compact(slices.Sorted(slices.Values(append(identifiers("a", 1), identifiers("b", 1)...)))), 6)
}

// RFC 4861 section 6.1.2; RFC 4862 section 5.5.3.
func TestAdvertisementsThatChangeNothing(t *testing.T) {
	s := autoconfiguring(t)
	before := s.Network()
	forwarded := ip6(routerIP6, wire.AllNodes, layers.IPProtocolICMPv6)
	forwarded.HopLimit--
	s.inFrame(s.raFrame(forwarded, 0, 1800))
	s.inRA(peerIP6, 1800)
	s.inRA(routerIP6, 0, mtuOption(1279), mtuOption(1501), routeOption("2001:2::/64", 0x10, 9), routeOption("2001:2::/65", 0, 9),
		prefixOption("2001:2::/64", 0, 9, 9), prefixOption("2001:2::/64", autonomous, 9, 10), prefixOption("2001:2::/64", autonomous, 0, 0),
		prefixOption("2001:2::/63", autonomous, 9, 9), prefixOption("fe80::/64", onLink|autonomous, 9, 9), prefixOption("ff02::/64", onLink|autonomous, 9, 9))
	assert.Equal(t, before, s.Network())
	assert.Zero(t, s.Network().MTU6)

	s = settled(t, Config{Addrs: dualStack})
	s.inRA(routerIP6, 1800)
	assert.Empty(t, s.Network().Routes, "not asked to listen")
}

// RFC 4862 section 5.5.3 (e).
func TestAnAdvertisementCannotEndAnAddressAtOnce(t *testing.T) {
	for _, c := range []struct{ first, second, want uint32 }{
		{600, 0, 600}, {600, 900, 900}, {86400, 60, 7200}, {86400, 8000, 8000}, {1<<32 - 1, 0, 7200},
	} {
		s := autoconfiguring(t)
		s.inRA(routerIP6, 0, prefixOption("2001:2::/64", autonomous, c.first, 0))
		s.inRA(routerIP6, 0, prefixOption("2001:2::/64", autonomous, c.second, 0))
		assert.InDelta(t, c.want, s.runUntil(24*time.Hour, func() bool { return private(&s.ip.Addrs, "all").Len() == 1 }).Seconds(), 0.01)
	}
}

// RFC 6724 section 5, rule 3.
func TestADeprecatedAddressIsAvoided(t *testing.T) {
	s := autoconfiguring(t)
	s.inRA(routerIP6, 1800, prefixOption("2001:2::/64", autonomous, 900, 60), prefixOption("2001:2:0:1::/64", autonomous, 900, 900))
	for _, want := range prefixes("2001:2::/64", "2001:2:0:1::/64") {
		s.wait(40 * time.Second)
		assert.True(t, want.Contains(s.source(peerIP6)))
	}
}

// RFC 4191 section 3.2; RFC 4861 sections 6.3.6 and 7.2.5.
func TestChoosingARouter(t *testing.T) {
	const high = 0x08
	s, preferred := settled(t, Config{Addrs: dualStack, Autoconfigure: true}), addrOf("fe80::fd")
	advertise := func() { s.inFrame(s.raFrame(ip6(preferred, wire.AllNodes, layers.IPProtocolICMPv6), high, 1800)) }
	s.inRA(routerIP6, 1800)
	advertise()
	s.listen()
	s.peer = netip.AddrPortFrom(farIP6, 5000)
	s.handshake(pkt{})
	assert.Equal(t, preferred, hopOf(&s.conn.path))

	s.manualARP = true
	s.write("x")
	s.wait(8 * time.Second)
	assert.Equal(t, routerIP6, hopOf(&s.conn.path), "the preferred one is silent")
	advertise()
	assert.Equal(t, preferred, s.hopTo(farIP6))
	s.inNA(preferred, peerMAC, naOverride)
	assert.Equal(t, routerIP6, s.hopTo(farIP6), "it says that it is no router")
	s.inRA(routerIP6, 0)
	assert.Empty(t, s.Network().Routes)
}

func TestAFloodOfAdvertisementsIsBoundedAndDisplacesNothing(t *testing.T) {
	s, router := autoconfiguring(t), routerIP6
	for i := range 200 {
		s.inRA(router, 1800, prefixOption(fmt.Sprintf("2001:2:0:%x::/64", i), onLink|autonomous, 900, 900), serversOption(900, router))
		router = router.Next()
	}
	n := s.Network()
	assert.Equal(t, []int{ip.MaxAdvertisedAddrs, ip.MaxAdvertisedRoutes, ip.MaxNameServers}, []int{len(n.Tentative), len(n.Routes), len(n.DNS)})
	assert.Equal(t, routerIP6, s.hopTo(addrOf("2001:2:0:ffff::1")))
}

func TestFormerRoutersCountAsNeighbours(t *testing.T) {
	s, router := autoconfiguring(t), routerIP6
	for addr := addrOf("fe80::1:0"); neighbourCount(s.Stack) < ip.MaxNeighbours; addr = addr.Next() {
		s.SetNeighbour(addr, peerMAC)
	}
	for range 3 {
		s.inRA(router, 1800, macOption(layers.ICMPv6OptSourceAddress, peerMAC)...)
		s.inRA(router, 0)
		router = router.Next()
	}
	assert.Equal(t, ip.MaxNeighbours, neighbourCount(s.Stack))
}

func TestAdvertisementsAreLimitedAlikeForSiblings(t *testing.T) {
	both, deliver := siblingScripts(t, Config{Autoconfigure: true})
	for range ip.AdvertBurst {
		both[0].inRA(routerIP6, 1800)
		both[1].inRA(routerIP6, 1800)
	}
	both[0].inRA(routerIP6, 0)
	deliver()
	both[0].dropped(DropTableFull, 1)
	both[1].dropped(DropTableFull, 0)
	for _, s := range both {
		assert.Len(t, s.Network().Routes, 1)
		s.wait(ip.AdvertInterval)
	}
	both[0].inRA(routerIP6, 0)
	deliver()
	assert.Empty(t, both[1].Network().Routes)
}

func TestTheNetworkReportsMTUsAndTheObserverHearsOfARouters(t *testing.T) {
	w := new(spyObserver)
	s := settled(t, Config{Autoconfigure: true, Observer: w})
	s.SetLeasedMTU(1300)
	w.changes = 0
	for range 2 {
		s.inRA(routerIP6, 0, mtuOption(1400))
		assert.Equal(t, 1, w.changes)
	}
	assert.Equal(t, []int{1300, 1400}, []int{s.Network().MTU4, s.Network().MTU6})
}
