package engine

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/tcpip"
)

func TestWhichUDPReadersTakeTheLoopsTurns(t *testing.T) {
	const now = tcpip.Instant(time.Second)
	c := newPacketConn(&Loop{engine: &Engine{}, received: now}, "udp")
	readBurst := func() {
		for range bulkBytes / eventBytes {
			(*packetReceiver)(c).Datagram(netip.MustParseAddrPort("198.18.0.1:53"), []byte("query"))
			_, err := c.Read(make([]byte, 8))
			require.NoError(t, err)
		}
	}
	readBurst()
	assert.True(t, c.isBulkReader(), "it only reads")
	c.noteSent(now)
	readBurst()
	assert.False(t, c.isBulkReader(), "its answers are left to other goroutines")
	c.noteSent(now)
	assert.True(t, c.isBulkReader(), "it has answered")
}
