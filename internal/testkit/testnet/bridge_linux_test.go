package testnet_test

import (
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/internal/testkit/testnet"
)

func TestEachBridgePortIsAsAskedAndReachesTheClient(t *testing.T) {
	testenv.NeedRoot(t)
	b, err := testnet.NewBridge(testnet.PortOptions{}, testnet.PortOptions{MTU: 1400, Queues: 3})
	require.NoError(t, err)
	defer b.Close()
	attrs, err := b.Ports[1].Server.Attrs()
	require.NoError(t, err)
	require.Equal(t, []int{1400, 3}, []int{attrs.MTU, attrs.NumRxQueues})

	require.NoError(t, b.Ports[1].Server.AddAddr(testnet.KernelAddr))
	var ln net.Listener
	require.NoError(t, b.Server.Do(func() (err error) {
		ln, err = net.Listen("tcp", testnet.KernelAddr.Addr().String()+":0")
		return err
	}))
	defer ln.Close()
	require.NoError(t, b.Client.Namespace.Do(func() error {
		c, err := net.DialTimeout("tcp", ln.Addr().String(), 5*time.Second)
		if err == nil {
			err = c.Close()
		}
		return err
	}))
}
