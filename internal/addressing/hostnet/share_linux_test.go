package hostnet_test

import (
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/addressing/hostnet"
	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic/driver"
)

// A divertingLink has the ranges that it diverts, and refuses port 13.
type divertingLink map[driver.PortRange]bool

func (l divertingLink) TakePorts(r driver.PortRange) error {
	if r.First == 13 {
		return syscall.ENOSPC
	}
	l[r] = true
	return nil
}

func (l divertingLink) ReturnPorts(r driver.PortRange) error {
	delete(l, r)
	return nil
}

func listenError(device string, port uint16) error {
	config := net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) error {
		return c.Control(func(fd uintptr) { _ = syscall.BindToDevice(int(fd), device) })
	}}
	ln, err := config.Listen(context.Background(), "tcp4", fmt.Sprint(":", port))
	if err != nil {
		return err
	}
	return ln.Close()
}

func TestAShareKeepsTheKernelAndTheLinkInStep(t *testing.T) {
	for _, leaveLoopback := range []bool{false, true} {
		rig := testrig.Veth(t, testnet.VethOptions{KernelAddr: true, IPv6: true})
		share := hostnet.NewShare(hostnet.ShareConfig{Interface: rig.Server.Name, LeaveLoopback: leaveLoopback})
		require.NoError(t, rig.Server.Namespace.Do(func() error {
			defer share.Close()
			first, second := divertingLink{}, divertingLink{}
			require.NoError(t, share.Follow(new(mirror)))
			require.NoError(t, share.SetLink(first))
			require.NoError(t, share.Bind("tcp", 80))
			block, _, err := share.Lease()
			require.NoError(t, err)
			require.NoError(t, share.Bind("tcp", block+1), "a port of a block needs nothing more")
			require.ErrorIs(t, share.Bind("tcp", 13), syscall.ENOSPC)
			assert.NoError(t, listenError("", 13), "a port that is not diverted is not kept")
			for _, port := range []uint16{80, block} {
				assert.ErrorIs(t, listenError("", port), syscall.EADDRINUSE)
				assert.Equal(t, leaveLoopback, listenError("lo", port) == nil)
			}

			require.NoError(t, share.SetLink(second))
			assert.Len(t, second, 3)
			assert.Equal(t, first, second)
			share.Return(block)
			assert.Equal(t, []driver.PortRange{{First: 80, Count: 1}}, slices.Collect(maps.Keys(second)))
			assert.NoError(t, listenError("", block))
			share.Close()
			assert.NoError(t, listenError("", 80))
			return nil
		}))
	}
}
