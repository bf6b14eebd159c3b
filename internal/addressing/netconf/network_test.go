package netconf

import (
	"encoding/json"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestANetworksJSONIsThatOfTheControlProtocol(t *testing.T) {
	router := netip.MustParseAddr("198.18.0.1")
	text, err := json.Marshal(Network{
		Addrs: []netip.Prefix{netip.MustParsePrefix("198.18.0.2/24")}, Routes: []Route{{To: netip.MustParsePrefix("0.0.0.0/0"), Via: router}},
		DNS: []netip.Addr{router}, Tentative: []netip.Addr{router}, Duplicates: []netip.Addr{router},
	})
	require.NoError(t, err)
	assert.JSONEq(t, `{"addrs":["198.18.0.2/24"],"routes":[{"To":"0.0.0.0/0","Via":"198.18.0.1","Source":""}]}`, string(text))
}

func TestASingleMTUKeepsToEveryLimit(t *testing.T) {
	global, linkLocal := []netip.Prefix{netip.MustParsePrefix("2001:2::2/64")}, []netip.Prefix{netip.MustParsePrefix("fe80::2/64")}
	for want, n := range map[int]Network{
		9001: {MTU4: 9100},
		1500: {Routes: []Route{{}, {MTU: 1500}}},
		1400: {MTU4: 1450, MTU6: 1400},
		1280: {MTU4: 600, Addrs: global},
		600:  {MTU4: 600, Addrs: linkLocal},
		576:  {Routes: []Route{{MTU: 68}}},
	} {
		assert.Equal(t, want, n.SingleMTU(9001))
	}
}
