package engine

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/addressing"
	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/ring"
)

func fixedAddr(addr string) addressing.Config {
	return addressing.Config{Asked: netconf.Config{Addrs: []netip.Prefix{netip.MustParsePrefix(addr)}}}
}

// A choosyLink refuses one group.
type choosyLink struct {
	nic.Link
	refused netip.Addr
}

func (l choosyLink) SetFilter(f nic.Filter) error {
	if slices.Contains(f.Groups, l.refused) {
		return errBroken
	}
	return nil
}

func TestARefusedFilterIsReportedWhoeverSetIt(t *testing.T) {
	link, _ := ring.Pair(1500, 1)
	group := netip.MustParseAddr("239.255.0.1")
	e, err := Start(Config{Open: func() (nic.Link, error) { return choosyLink{link, group}, nil }})
	require.NoError(t, err)
	defer func() { require.NoError(t, e.Shutdown(t.Context())) }()
	c, err := e.ListenUDP("udp", netip.AddrPort{})
	require.NoError(t, err)
	require.ErrorIs(t, c.Join(group), errBroken)
	require.ErrorIs(t, e.syncNetwork(), errBroken, "as when the machine's own goroutine was first")
	require.NoError(t, c.Close())
	require.NoError(t, e.syncNetwork())
}

func TestLoopsShareOneCountOfAGroupsSockets(t *testing.T) {
	link, _ := ring.Pair(1500, 2)
	group := netip.MustParseAddr("239.255.0.1")
	e, err := Start(Config{Loops: 2, Open: func() (nic.Link, error) { return link, nil }})
	require.NoError(t, err)
	defer func() { require.NoError(t, e.Shutdown(t.Context())) }()
	var sockets []*PacketConn
	for _, port := range []uint16{5000, 5001} {
		c, err := e.ListenUDP("udp", netip.AddrPortFrom(netip.Addr{}, port))
		require.NoError(t, err)
		require.NoError(t, c.Join(group))
		sockets = append(sockets, c)
	}
	require.NotSame(t, sockets[0].loop, sockets[1].loop)
	require.NoError(t, sockets[0].Close())
	require.Equal(t, 1, e.members.CountMembers(group, 0))
	require.NoError(t, sockets[1].Close())
	require.Zero(t, e.members.CountMembers(group, 0))
	e.members.mu.Lock()
	defer e.members.mu.Unlock()
	require.Empty(t, e.members.sockets)
}
