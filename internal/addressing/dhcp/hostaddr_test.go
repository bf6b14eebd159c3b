package dhcp

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheHostsOwnAddressIsRefused(t *testing.T) {
	assert.ErrorIs(t, RefuseHostAddr(netip.MustParseAddr("127.0.0.1")), ErrHostsOwn)
	assert.NoError(t, RefuseHostAddr(netip.MustParseAddr("198.19.255.254")))
}
