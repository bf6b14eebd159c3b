package wire

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
)

var someAdvertisement = ND{Type: NeighbourAdvertisement, Target: there6, MAC: nic.MAC{2, 5: 7}, Router: true, Override: true}

func TestAppendND(t *testing.T) {
	header := &layers.ICMPv6{TypeCode: layers.CreateICMPv6TypeCode(layers.ICMPv6TypeNeighborAdvertisement, 0)}
	require.NoError(t, header.SetNetworkLayerForChecksum(header6(layers.IPProtocolICMPv6)))
	got := someAdvertisement.Append(nil)
	got.SetChecksum6(here6, there6)
	assert.EqualValues(t, encode(t, header, &layers.ICMPv6NeighborAdvertisement{
		Flags: 0xa0, TargetAddress: there6.AsSlice(), Options: layers.ICMPv6Options{{Type: layers.ICMPv6OptTargetAddress, Data: someAdvertisement.MAC[:]}},
	}), got)
	assert.True(t, got.ChecksumOK6(here6, there6))
	assert.False(t, got.ChecksumOK6(here6, here6))
}

// RFC 4861 section 7.1.2.
func TestASolicitedAdvertisementIsForOneHost(t *testing.T) {
	m := ND{Type: NeighbourAdvertisement, Solicited: true}
	assert.True(t, m.SuitsAddresses(here6, there6))
	assert.False(t, m.SuitsAddresses(here6, AllNodes))
}

func FuzzND(f *testing.F) {
	addWithEveryCut(f, someAdvertisement.Append(nil))
	addWithEveryCut(f, ND{Type: NeighbourSolicitation, Target: here6, MAC: nic.MAC{2}}.Append(nil))
	f.Fuzz(func(t *testing.T, b []byte) {
		if m, ok := ParseND(b); ok {
			again, ok := ParseND(m.Append(nil))
			require.True(t, ok)
			require.Equal(t, m, again)
		}
	})
}

var someAdvert = slices.Concat(
	[]byte{134, 0, 0, 0, 64, 0x18, 0, 30, 15: 0},
	[]byte{1, 1, 2, 0, 0, 0, 0, 7},
	[]byte{5, 1, 0, 0, 0, 0, 5, 0},
	[]byte{3, 4, 64, 0xc0, 0xff, 0xff, 0xff, 0xff, 0, 0, 0, 9, 15: 0}, there6.AsSlice(),
	[]byte{24, 2, 48, 0x08, 0, 0, 0, 8}, there6.AsSlice()[:8],
	[]byte{25, 3, 0, 0, 0, 0, 0, 7}, here6.AsSlice(),
	[]byte{99, 1, 7: 0},
)

func TestParseAdvert(t *testing.T) {
	got, ok := ParseAdvert(someAdvert)
	require.True(t, ok)
	assert.Equal(t, Advert{
		MAC: nic.MAC{2, 5: 7}, MTU: 1280,
		Routes:   []AdvertRoute{{netip.MustParsePrefix("::/0"), -1, 30 * time.Second}, {netip.MustParsePrefix("2001:2::/48"), 1, 8 * time.Second}},
		Prefixes: []AdvertPrefix{{netip.MustParsePrefix("2001:2:0:ffff::/64"), true, true, Forever, 9 * time.Second}},
		Servers:  []AdvertServer{{here6, 7 * time.Second}},
	}, got)
}

func FuzzAdvert(f *testing.F) {
	addWithEveryCut(f, someAdvert)
	f.Fuzz(func(t *testing.T, b []byte) {
		a, ok := ParseAdvert(b)
		if !ok {
			return
		}
		var want layers.ICMPv6RouterAdvertisement
		if decodes(&want, b[4:]) {
			require.Equal(t, time.Duration(want.RouterLifetime)*time.Second, a.Routes[0].Lifetime)
		}
		for _, r := range a.Routes {
			require.True(t, r.To.IsValid() && r.To == r.To.Masked() && r.Preference >= -1 && r.Preference <= 1 && r.Lifetime >= 0)
		}
		for _, p := range a.Prefixes {
			require.True(t, p.Prefix.IsValid() && p.Prefix == p.Prefix.Masked() && min(p.Valid, p.Preferred) >= 0)
		}
	})
}
