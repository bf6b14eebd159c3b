package proxy

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzOrigin(f *testing.F) {
	f.Add("198.18.6.6, [2001:2::1]:80,198.19.0.1")
	trusted := Trusted{netip.MustParsePrefix("198.19.0.0/16")}
	f.Fuzz(func(t *testing.T, forged string) {
		const client = "198.18.0.7"
		// Whatever a client sends, the balancer appends its true address.
		origin := trusted.Origin(netip.MustParseAddr("198.19.0.2"), false, func(string) []string { return []string{forged + ", " + client} })
		require.Equal(t, client, origin.Client.String())
		require.True(t, trusted.Origin(netip.MustParseAddr("198.19.0.2"), false, func(string) []string { return []string{forged} }).Client.IsValid())
	})
}
