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
	require.Len(t, s.conns.recent, maxRecentSlots)
	for _, c := range s.conns.byKey {
		require.Same(t, c, s.conns.find(new(c.flow())))
	}
	for _, c := range s.conns.byKey {
		require.Same(t, c, s.conns.find(new(c.flow())))
		c.Abort()
		require.Nil(t, s.conns.find(new(c.flow())))
	}
}

func TestFlowThatSharesAKeyIsNeitherMistakenNorOpened(t *testing.T) {
	p := newPair(t, nic.Info{MTU: 1500})
	_, c := p.connect(p.listen(1)[0])
	for _, change := range []func(*Flow){
		func(f *Flow) { f.LocalPort++ }, func(f *Flow) { f.RemotePort++ },
		func(f *Flow) { f.Local[0]++ }, func(f *Flow) { f.Remote[0]++ },
	} {
		other := c.flow()
		change(&other)
		p.server.conns.byKey[keyOf(other)] = c
		require.Nil(t, p.server.conns.find(&other))
		require.False(t, p.server.claim(other))
	}
}
