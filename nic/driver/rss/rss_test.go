package rss

import (
	"encoding/hex"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
)

var key, _ = hex.DecodeString("6d5a56da255b0ec24167253d43a38fb0d0ca2bcbae7b30b477cb2da38030f20c6a42b73bbeac01fa")

// The key and the values are those of the RSS verification suite (Intel 82599 datasheet, section 7.1.2.8.3).
func TestPublishedHashes(t *testing.T) {
	// A prime size makes every bit of the hash count.
	const size = 65521
	table := Table{Key: key, Queues: size}
	for i := range uint32(size) {
		table.Indirection = append(table.Indirection, i)
	}
	for _, c := range []struct {
		local, remote    string
		addrs, withPorts uint32
	}{
		{"161.142.100.80:1766", "66.9.149.187:2794", 0x323e8fc2, 0x51ccc178},
		{"65.69.140.83:4739", "199.92.111.2:14230", 0xd718262a, 0xc626b0ea},
		{"12.22.207.184:38024", "24.19.198.95:12898", 0xd2d0a5de, 0x5c2b394a},
		{"209.142.163.6:2217", "38.27.205.30:48228", 0x82989176, 0xafc7327f},
		{"202.188.127.2:1303", "153.39.163.191:44251", 0x5d1809c5, 0x10e828a2},
		{"[3ffe:2501:200:3::1]:1766", "[3ffe:2501:200:1fff::7]:2794", 0x2cc18cd5, 0x40207d3d},
		{"[ff02::1]:4739", "[3ffe:501:8::260:97ff:fe40:efab]:14230", 0x0f0c461c, 0xdde51bbf},
	} {
		local, remote := netip.MustParseAddrPort(c.local), netip.MustParseAddrPort(c.remote)
		for fields, hash := range map[Fields]uint32{Addrs: c.addrs, AddrsAndPorts: c.withPorts} {
			table.IPv4, table.IPv6 = Unknown, fields
			if local.Addr().Is4() {
				table.IPv4, table.IPv6 = fields, Unknown
			}
			queue, known := table.QueueOf(local, remote)
			assert.True(t, known)
			assert.EqualValues(t, hash%size, queue, c.local)
		}
		assert.Zero(t, testing.AllocsPerRun(10, func() { table.QueueOf(local, remote) }))
	}
}

func TestWhatIsKnown(t *testing.T) {
	end := netip.MustParseAddrPort("198.18.0.1:1")
	for name, c := range map[string]struct {
		Table
		known bool
	}{
		"nothing":          {Table{}, false},
		"one queue":        {Table{Queues: 1}, true},
		"whole":            {Table{Key: key, Indirection: []uint32{1}, IPv4: Addrs, Queues: 2}, true},
		"other family":     {Table{Key: key, Indirection: []uint32{1}, IPv6: Addrs, Queues: 2}, false},
		"short key":        {Table{Key: key[:39], Indirection: []uint32{1}, IPv4: Addrs, Queues: 2}, false},
		"no table":         {Table{Key: key, IPv4: Addrs, Queues: 2}, false},
		"a queue too many": {Table{Key: key, Indirection: []uint32{2}, IPv4: Addrs, Queues: 2}, false},
	} {
		_, known := c.QueueOf(end, end)
		assert.Equal(t, c.known, known, name)
	}
}
