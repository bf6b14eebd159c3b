package libos

import (
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic/ring"
)

func TestSilentNetworkGivesCauseAndCure(t *testing.T) {
	for addr, want := range map[string]string{
		"dhcp": "no server answered; check", "slaac": "no router on device", "198.18.0.2/24,slaac": "", "198.18.0.2/24,dhcp": "",
	} {
		link, _ := ring.Pair(1500, 1)
		s, err := Config{Device: link, Addr: addr}.parse()
		require.NoError(t, err)
		s.addrTimeout = time.Nanosecond
		if b, err := openBackend(t.Context(), &s, new(services)); want == "" {
			require.NoError(t, err, addr)
			require.NoError(t, b.shutdown(t.Context()))
		} else {
			assert.ErrorContains(t, err, want)
		}
		assert.ErrorIs(t, link.Close(), net.ErrClosed)
	}
}
