package ip

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestTheLongestPrefixWins(t *testing.T) {
	anAddr := rapid.Custom(func(t *rapid.T) netip.Addr {
		b := rapid.SliceOfN(rapid.SampledFrom([]byte{0, 1, 128, 255}), 4, 4).Draw(t, "bytes")
		if rapid.Bool().Draw(t, "IPv6") {
			return netip.AddrFrom16([16]byte(append(b, make([]byte, 12)...)))
		}
		return netip.AddrFrom4([4]byte(b))
	})
	rapid.Check(t, func(t *rapid.T) {
		var routes []Route
		for i, addr := range rapid.SliceOfN(anAddr, 0, 60).Draw(t, "routes") {
			to := netip.PrefixFrom(addr, rapid.IntRange(0, 32).Draw(t, "bits")).Masked()
			routes = append(routes, Route{To: to, Via: netip.AddrFrom4([4]byte{3: byte(i)})})
		}
		table := newRouteTable(routes)
		for _, addr := range rapid.SliceOfN(anAddr, 20, 20).Draw(t, "addrs") {
			var want *Route
			for _, r := range routes {
				if r.To.Contains(addr) && (want == nil || r.To.Bits() > want.To.Bits()) {
					want = &r
				}
			}
			require.Equal(t, want, table.find(addr))
		}
	})
}
