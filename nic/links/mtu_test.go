package links

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/nic"
)

func TestExpectedMTU(t *testing.T) {
	for device, want := range map[string]int{
		"0000:03:00.0":           1500,
		"0000:03:00.0,mtu=1400":  1400,
		"0000:03:00.0,mtu=0":     1500,
		"0000:03:00.0,mtu=-1":    1500,
		"0000:03:00.0,mtu=many":  1500,
		"0000:03:00.0,mtu=70000": nic.MaxMTU,
	} {
		assert.Equal(t, want, Name{"dpdk", device}.ExpectedMTU(), device)
	}
}

func FuzzExpectedMTU(f *testing.F) {
	f.Add("net_af_packet0,iface=lo,mtu=9000")
	f.Fuzz(func(t *testing.T, device string) {
		mtu := Name{"dpdk", device}.ExpectedMTU()
		assert.True(t, mtu > 0 && mtu <= nic.MaxMTU, mtu)
	})
}
