package tcpip

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/finisher/connmem"
	"github.com/duet/duet/nic/wire"
)

func TestResetWaitsForAFullLinkAndKeepsItsRecord(t *testing.T) {
	memory := newMemory(t)
	requireRecords := func(want int) {
		t.Helper()
		streams, err := connmem.Read(memory.Descriptors(), 0)
		require.NoError(t, err)
		require.Len(t, streams, want)
		for _, stream := range streams {
			require.NotZero(t, stream.Flags&connmem.Reset)
			stream.Discard()
		}
	}
	s := scriptOf(t, Config{Addrs: []netip.Prefix{netip.PrefixFrom(ourAddr, 16)}, Memory: memory})
	s.listen()
	s.handshake(pkt{mss: 1000})

	s.linkFull = true
	s.conn.Abort()
	require.Equal(t, Blocked, s.Output())
	require.True(t, s.HasOutput())
	s.Flushed()
	requireRecords(1)

	s.linkFull = false
	s.out(pkt{flags: wire.RST | wire.ACK, seq: 1, ack: 1})
	s.Flushed()
	requireRecords(0)
	s.silent()
}
