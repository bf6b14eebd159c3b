package testnet_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/system/ethtool"
	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
)

func threadNamespace() (string, error) { return os.Readlink("/proc/thread-self/ns/net") }

func TestDoEntersAndLeaves(t *testing.T) {
	ns := testrig.Namespace(t)
	before, err := threadNamespace()
	require.NoError(t, err)
	assert.NotEqual(t, before, testrig.In(t, ns, threadNamespace))
	assert.ErrorIs(t, ns.Do(func() error { return io.EOF }), io.EOF)
	after, err := threadNamespace()
	require.NoError(t, err)
	assert.Equal(t, before, after)

	lo := testrig.In(t, ns, func() (*net.Interface, error) { return net.InterfaceByName("lo") })
	assert.NotZero(t, lo.Flags&net.FlagUp)
}

func TestRunIsInside(t *testing.T) {
	ns := testrig.Namespace(t)
	output, err := ns.Run(exec.Command("readlink", "/proc/self/ns/net"))
	require.NoError(t, err)
	assert.Equal(t, testrig.In(t, ns, threadNamespace)+"\n", output)
}

func TestCommandDiesWithItsParent(t *testing.T) {
	ns := testrig.Namespace(t)
	if testrig.IsChild(t) {
		sleeper := exec.Command("sleep", "60")
		sleeper.Stdout = os.Stdout
		require.NoError(t, ns.Start(sleeper))
		fmt.Println("started")
		require.NoError(t, sleeper.Wait())
		return
	}
	r, w, err := os.Pipe()
	require.NoError(t, err)
	defer r.Close()
	parent := testrig.Child(t)
	parent.Stdout = w
	testrig.Start(t, ns, parent)
	require.NoError(t, w.Close())
	require.NoError(t, r.SetReadDeadline(time.Now().Add(20*time.Second)))
	for lines := bufio.NewScanner(r); lines.Text() != "started"; {
		require.True(t, lines.Scan())
	}
	require.NoError(t, parent.Process.Kill())
	_, err = io.ReadAll(r)
	assert.NoError(t, err, "the command still holds the pipe")
}

func TestVethCarriesTrafficAgainAfterDownAndUp(t *testing.T) {
	rig := testrig.Veth(t, testnet.VethOptions{MTU: 9000, Queues: 4, KernelAddr: true})
	for _, d := range []testnet.Device{rig.Client, rig.Server} {
		attrs, err := d.Attrs()
		require.NoError(t, err)
		assert.Equal(t, 9000, attrs.MTU)
		assert.Zero(t, attrs.Statistics.TxPackets, "an idle rig is silent")
		assert.Equal(t, [2]int{4, 4}, testrig.In(t, d.Namespace, func() ([2]int, error) {
			rx, tx, err := ethtool.Queues(d.Name)
			return [2]int{rx, tx}, err
		}))
	}
	address := testnet.KernelAddr.Addr().String() + ":80"
	ln := testrig.In(t, rig.Server.Namespace, func() (net.Listener, error) { return net.Listen("tcp", address) })
	defer ln.Close()
	dial := func(timeout time.Duration) error {
		return rig.Client.Namespace.Do(func() error {
			c, err := net.DialTimeout("tcp", address, timeout)
			if err != nil {
				return err
			}
			return c.Close()
		})
	}
	require.NoError(t, dial(10*time.Second))
	require.NoError(t, rig.SetUp(false))
	require.Error(t, dial(50*time.Millisecond))
	require.NoError(t, rig.SetUp(true))
	require.NoError(t, dial(10*time.Second))
}

func TestDisableOffloads(t *testing.T) {
	testenv.NeedPrograms(t, "ethtool")
	rig := testrig.Veth(t, testnet.VethOptions{})
	require.NoError(t, rig.Client.DisableOffloads())
	output, err := rig.Client.Namespace.Run(exec.Command("ethtool", "-k", rig.Client.Name))
	require.NoError(t, err)
	assert.Contains(t, output, "tx-checksumming: off")
	assert.Contains(t, output, "tx-tcp-segmentation: off")
}

func TestIsolateHoldsEveryGoroutine(t *testing.T) {
	ns := testrig.Isolate(t)
	if ns == nil {
		return
	}
	for range 2 { // the first rig's Close frees the name
		rig := testrig.Veth(t, testnet.VethOptions{Server: ns})
		found := make(chan error)
		go func() {
			_, err := net.InterfaceByName(testnet.ServerDevice)
			found <- err
		}()
		require.NoError(t, <-found)
		require.NoError(t, rig.Close())
	}
}
