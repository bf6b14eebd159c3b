package driver

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/nic"
)

func TestStableMAC(t *testing.T) {
	a, b := netip.MustParseAddr("198.18.0.2"), netip.MustParseAddr("198.18.0.3")
	of := func(addrs ...netip.Addr) nic.MAC { return Options{Addrs: addrs}.StableMAC() }
	assert.Equal(t, of(a), of(a, b))
	assert.NotEqual(t, of(a), of(b))
	assert.EqualValues(t, 0x02, of()[0], "locally administered and unicast, even with no address")
}
