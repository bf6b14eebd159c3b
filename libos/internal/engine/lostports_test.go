package engine

import (
	"context"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/ring"
)

func TestSharesReportALostPort(t *testing.T) {
	link, _ := ring.Pair(nic.MaxMTU, 1)
	e, err := Start(Config{Open: func() (nic.Link, error) { return link, nil }})
	require.NoError(t, err)
	defer func() { assert.NoError(t, e.Shutdown(context.Background())) }()
	local := netip.AddrPortFrom(netip.Addr{}, 80)
	ln, err := e.Listen("tcp", local)
	require.NoError(t, err)
	c, err := e.ListenUDP("udp", local)
	require.NoError(t, err)

	waits := []func(Direction) error{ln.Share().Wait, c.Share(nil).Wait}
	ended := make(chan error)
	for _, wait := range waits {
		go func() { ended <- wait(Reading) }()
	}
	e.LosePorts([]uint16{80}, []uint16{80}, nil)
	for range waits {
		assert.ErrorIs(t, <-ended, errPortLost)
	}
}
