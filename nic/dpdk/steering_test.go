//go:build dpdk && linux && cgo

package dpdk

import (
	"net"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
)

// net_null hashes nothing, but keeps a table as a NIC does, and its key is that
// of the RSS verification suite (Intel 82599 datasheet, section 7.1.2.8.3).
func TestSteeringFollowsTheDevice(t *testing.T) {
	const queues = 3
	l := keepOpen(t, testrig.Namespace(t), "net_null0", driver.Options{Queues: queues}).(*link)
	require.Len(t, l.Queues(), queues)
	for hash, ends := range map[int][2]string{
		0x51ccc178: {"161.142.100.80:1766", "66.9.149.187:2794"},
		0x5c2b394a: {"12.22.207.184:38024", "24.19.198.95:12898"},
		0x10e828a2: {"202.188.127.2:1303", "153.39.163.191:44251"},
		0x40207d3d: {"[3ffe:2501:200:3::1]:1766", "[3ffe:2501:200:1fff::7]:2794"},
	} {
		queue, known := l.QueueOf(netip.MustParseAddrPort(ends[0]), netip.MustParseAddrPort(ends[1]))
		require.True(t, known)
		assert.Equal(t, hash%len(l.steering.Indirection)%queues, queue, ends)
	}
}

func TestSteeringIsUnknownWithoutRSS(t *testing.T) {
	l := openIn(t, testrig.Namespace(t), "net_tap0", driver.Options{Queues: 2}).(*link)
	end := netip.AddrPortFrom(options.Addrs[0], 1)
	_, known := l.QueueOf(end, end)
	assert.False(t, known)
	require.NoError(t, l.Close())
	assert.ErrorIs(t, l.SetFilter(nic.Filter{}), net.ErrClosed)
}
