package loopback

import (
	"encoding/binary"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const table = `  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode
   0: 0101007F:1F90 00000000:0000 0A 00000000:00000000 00:00000000 00000000  1000        0 1287 1
   1: 020012C6:1F90 00000000:0000 0A 00000000:00000000 00:00000000 00000000  1001        0 1288 1
   2: 00000000:0050 00000000:0000 0A 00000000:00000000 00:00000000 00000000  1002        0 1289 1
   3: 00000000000000000000000001000000:1F90 00000000000000000000000000000000:0000 0A 00000000:00000000 00:00000000 00000000  1003 0 1290 1
   4: 0000000000000000FFFF00000100007F:1F90 00000000000000000000000000000000:0000 0A 00000000:00000000 00:00000000 00000000  1004 0 1291 1
   5: 0100007F:1F90 0100007F:B07E 06 00000000:00000000 03:0000159E 00000000     0        0 0 3
`

func TestHoldersAreTheListenersOnLoopback(t *testing.T) {
	if binary.NativeEndian.Uint16([]byte{1, 0}) != 1 {
		t.Skip("the table is that of a little-endian processor")
	}
	want := []holder{{hostname4, 1000}, {netip.IPv6Loopback(), 1003}, {localhost4, 1004}}
	assert.Equal(t, want, parseHolders(strings.NewReader(table), true, 8080))
}

func FuzzParseHolders(f *testing.F) {
	f.Add(table, true, uint16(8080))
	f.Fuzz(func(t *testing.T, table string, listenersOnly bool, port uint16) {
		for _, h := range parseHolders(strings.NewReader(table), listenersOnly, port) {
			require.True(t, h.addr.IsLoopback() || h.addr.IsUnspecified(), h.addr)
		}
	})
}

func TestReplySourcesKeepTheRecentClientsWithinABound(t *testing.T) {
	var s replySources
	client := func(i int) netip.AddrPort { return netip.AddrPortFrom(localhost4, uint16(i)) }
	const count = 5*recentClients + 1
	for i := range count {
		s.set(client(i), hostname4)
	}
	assert.LessOrEqual(t, len(s.recent)+len(s.former), 2*recentClients)
	assert.Equal(t, hostname4, s.get(client(count-recentClients)))
	s.set(client(count-recentClients), localhost4)
	assert.Zero(t, s.get(client(count-recentClients)))
}
