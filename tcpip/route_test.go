package tcpip

import (
	"fmt"
	"net/netip"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRoutes(t *testing.T) {
	addrs := []netip.Prefix{netip.MustParsePrefix("10.0.0.1/8"), netip.MustParsePrefix("10.1.0.1/24"), netip.MustParsePrefix("192.0.2.0/31")}
	s := New(Config{Addrs: addrs, Gateway: netip.MustParseAddr("10.1.0.254")})
	for remote, want := range map[string]string{
		"10.9.9.9":    "10.0.0.1 via 10.9.9.9",
		"10.1.0.7":    "10.1.0.1 via 10.1.0.7",
		"192.0.2.1":   "192.0.2.0 via 192.0.2.1",
		"203.0.113.9": "10.1.0.1 via 10.1.0.254",
	} {
		p, err := s.ip.Route(netip.Addr{}, netip.MustParseAddr(remote))
		require.NoError(t, err)
		assert.Equal(t, want, fmt.Sprint(p.Local, " via ", hopOf(&p)))
	}
	for _, remote := range []string{"10.1.0.255", "255.255.255.255", "224.0.0.1", "0.0.0.0", "127.0.0.1", "2001:db8::1"} {
		_, err := s.Dial(netip.AddrPortFrom(netip.MustParseAddr(remote), 80))
		assert.ErrorIs(t, err, syscall.ENETUNREACH, remote)
	}
	_, err := New(Config{Addrs: addrs}).Dial(netip.AddrPortFrom(farAddr, 80))
	assert.ErrorIs(t, err, syscall.ENETUNREACH, "no gateway")
}

func TestStaticRoutes(t *testing.T) {
	s := New(Config{Role: RoleDedicated, Addrs: prefixes("198.18.0.1/32", "198.18.0.7/32", "2001:2::1/128"), Routes: []Route{
		{To: netip.MustParsePrefix("0.0.0.0/0"), Via: gatewayAddr},
		{To: netip.MustParsePrefix("198.19.0.0/16"), Source: addrOf("198.18.0.7")},
		{To: netip.MustParsePrefix("198.19.7.0/24"), Via: routerIP6, Source: addrOf("198.18.0.99")},
		{To: netip.MustParsePrefix("::/0"), Via: routerIP6},
	}})
	for remote, want := range map[string]string{
		"203.0.113.9": "198.18.0.1 via 198.18.0.254",
		"198.19.1.1":  "198.18.0.7 via 198.19.1.1",
		"198.19.7.1":  "198.18.0.1 via fe80::fe",
		"2001:2::2":   "2001:2::1 via fe80::fe",
		"fe80::9":     "2001:2::1 via fe80::9",
	} {
		p, err := s.ip.Route(netip.Addr{}, addrOf(remote))
		require.NoError(t, err)
		assert.Equal(t, want, fmt.Sprint(p.Local, " via ", hopOf(&p)))
	}
	for _, remote := range []string{"::", "::1", "ff02::1", "::ffff:198.18.0.2", "fe80::1%eth0"} {
		_, err := s.Dial(netip.AddrPortFrom(addrOf(remote), 80))
		assert.ErrorIs(t, err, syscall.ENETUNREACH, remote)
	}
}

// RFC 6724 section 10.1, as far as it applies.
func TestSourceSelection(t *testing.T) {
	for _, c := range []struct{ remote, want, other string }{
		{"2001:db8:1::1", "2001:db8:3::1", "fe80::1"},
		{"ff05::1", "2001:db8:3::1", "fe80::1"},
		{"ff02::1", "fe80::2", "2001:db8:1::1"},
		{"fe80::1", "fe80::2", "2001:db8:1::1"},
		{"2001:db8:1::1", "2001:db8:1::2", "2001:db8:3::2"},
		{"2002:c633:6401::1", "2002:c633:6401::2", "2001:db8:1::2"},
		{"fd00::1", "fc00::2", "2001:db8:1::2"},
		{"2003::1", "2400::2", "2002::2"},
	} {
		for _, addrs := range [][]netip.Prefix{prefixes(c.want+"/64", c.other+"/64"), prefixes(c.other+"/64", c.want+"/64")} {
			got, err := New(Config{Role: RoleDedicated, Addrs: addrs, Gateway: routerIP6}).Source(addrOf(c.remote))
			require.NoError(t, err)
			assert.Equal(t, c.want, got.String())
		}
	}
	_, err := New(Config{Role: RoleDedicated, Addrs: prefixes("fe80::1/64"), Gateway: routerIP6}).Source(farIP6)
	assert.ErrorIs(t, err, syscall.EADDRNOTAVAIL)
}

func BenchmarkRoute(b *testing.B) {
	for _, count := range []int{0, 1000} {
		config := Config{Addrs: prefixes("198.18.0.1/24"), Gateway: gatewayAddr}
		for i := range count {
			to := netip.PrefixFrom(netip.AddrFrom4([4]byte{10, byte(i >> 8), byte(i)}), 24+i%9)
			config.Routes = append(config.Routes, Route{To: to, Via: peerAddr})
		}
		s := New(config)
		b.Run(fmt.Sprint(count, " routes"), func(b *testing.B) {
			for b.Loop() {
				_, _ = s.ip.Route(ourAddr, farAddr)
			}
		})
	}
}

func TestARoutesMTULimitsOnlyWhatTakesIt(t *testing.T) {
	addrs, everything := prefixes("198.18.0.1/16"), netip.MustParsePrefix("0.0.0.0/0")
	for mtu, want := range map[int]int{0: 1460, 1300: 1260, 100: 536, 9000: 1460} {
		s := scriptOf(t, Config{Addrs: addrs, Routes: []Route{{To: everything, Via: gatewayAddr, MTU: mtu}}})
		s.dial()
		assert.Equal(t, 1460, s.out(pkt{flags: syn}).mss, "a neighbour, at %d", mtu)
		s.peer = netip.AddrPortFrom(farAddr, 80)
		s.dial()
		assert.Equal(t, want, s.out(pkt{flags: syn}).mss, mtu)

		s.in(pkt{flags: synAck, ack: 1, mss: 1460})
		s.frames()
		s.SetNetwork(addrs, []Route{{To: everything, Via: gatewayAddr, MTU: 1040}})
		s.sends(0, 1)
		u, _ := s.bindUDP(netip.AddrPort{})
		require.NoError(t, u.Send(make([]byte, 1100), s.peer))
		assert.Len(t, s.staged, 2, "fragments")
	}
}

func TestAnUnreachableRouteIsNeitherDialledNorAnswered(t *testing.T) {
	s := scriptOf(t, Config{Addrs: prefixes("198.18.0.1/16"), Routes: []Route{{To: netip.PrefixFrom(peerAddr, 32), Unreachable: true}}})
	s.listen()
	_, err := s.Dial(s.peer)
	assert.ErrorIs(t, err, syscall.ENETUNREACH)
	s.in(pkt{flags: syn})
	s.silent()
	s.dropped(DropNoRoute, 1)
	s.peer = netip.AddrPortFrom(peerAddr.Next(), 5000)
	s.in(pkt{flags: syn})
	s.out(pkt{flags: synAck, ack: 1})
}
