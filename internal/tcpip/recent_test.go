package tcpip

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
)

func TestRecentConnectionsAgreeWithTheTable(t *testing.T) {
	p := newPair(t, nic.Info{MTU: 1500, Checksum: true})
	newCrowd(p, 10_000)
	s := p.server
	require.NotNil(t, s.overload.recent)
	for flow, c := range s.conns {
		require.Same(t, c, s.find(&flow))
	}
	for flow, c := range s.conns {
		require.Same(t, c, s.find(&flow))
		c.Abort()
		require.Nil(t, s.find(&flow))
	}
}
