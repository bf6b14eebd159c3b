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
		p, err := s.route(netip.Addr{}, netip.MustParseAddr(remote))
		require.NoError(t, err)
		assert.Equal(t, want, fmt.Sprint(p.local, " via ", p.hop.addr))
	}
	for _, remote := range []string{"10.1.0.255", "255.255.255.255", "224.0.0.1", "0.0.0.0", "127.0.0.1", "2001:db8::1"} {
		_, err := s.Dial(netip.AddrPortFrom(netip.MustParseAddr(remote), 80))
		assert.ErrorIs(t, err, syscall.ENETUNREACH, remote)
	}
	_, err := New(Config{Addrs: addrs}).Dial(netip.AddrPortFrom(farAddr, 80))
	assert.ErrorIs(t, err, syscall.ENETUNREACH, "no gateway")
}
