//go:build dpdk && linux && cgo

package dpdk

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/nictest"
)

const (
	memifServer = "net_memif0,socket=duet,role=server"
	memifClient = "net_memif1,socket=duet"
)

var farOptions = driver.Options{Addrs: []netip.Addr{testnet.ClientAddr.Addr()}}

// A memifPair is a link and its wire. A memif's rings go with the connection,
// so the far end fetches its frames before the link closes, as a peer with a
// loop of its own would while Close lingers.
type memifPair struct {
	nic.Link
	nictest.Wire
	fetched [][]byte
	closed  bool
}

func (p *memifPair) Close() error {
	for frame, _ := p.Wire.Capture(); frame != nil; frame, _ = p.Wire.Capture() {
		p.fetched = append(p.fetched, frame)
	}
	p.closed = true
	return p.Link.Close()
}

func (p *memifPair) Capture() (frame []byte, err error) {
	if !p.closed {
		return p.Wire.Capture()
	}
	if len(p.fetched) > 0 {
		frame, p.fetched = p.fetched[0], p.fetched[1:]
	}
	return frame, nil
}

func TestMemifConforms(t *testing.T) {
	ns := testrig.Namespace(t)
	// The last server to leave a socket costs a descriptor, so one stays.
	keepOpen(t, ns, "net_memif9,socket=duet,role=server,id=9", farOptions)
	harness := func(t *testing.T, c nictest.Config) nictest.Harness {
		mtu := fmt.Sprintf(",mtu=%d", c.MTU)
		far := keepOpen(t, ns, memifServer+mtu, driver.Options{Addrs: farOptions.Addrs, VLAN: c.Options.VLAN})
		far.(*link).offered[0] = far.(*link).queues[0] // it has room for tags, and leaves them alone
		far.(*link).port.profile.refusalIsLoss = true  // a wire keeps no backlog
		pair := &memifPair{Link: openIn(t, ns, memifClient+mtu, c.Options), Wire: nictest.LinkWire(far)}
		return nictest.Harness{Link: pair, Wire: pair}
	}
	nictest.Run(t, harness)
	t.Run("VLAN", func(t *testing.T) { nictest.RunVLAN(t, harness) })
}

func TestMemifClientFailsWithItsServerAndOpensAgain(t *testing.T) {
	ns := testrig.Namespace(t)
	for range 3 {
		server, client := openIn(t, ns, memifServer, farOptions), openIn(t, ns, memifClient, options)
		frame := tcpFrame(t, 0, 0, []byte("hello, memif"))
		require.NoError(t, nictest.LinkWire(server).Inject(frame))
		assert.Equal(t, frame, nextFrame(t, client.Queues()[0]).Data)

		require.NoError(t, server.Close())
		require.Eventually(t, func() bool { return client.(*link).err() != nil }, patience, time.Millisecond)
		_, err := client.Queues()[0].Receive(make([]nic.Frame, 1))
		assert.ErrorIs(t, err, unix.ENODEV)
		require.NoError(t, client.Close())
	}
}

func TestFramesForNobodyAreLostNotPendingForever(t *testing.T) {
	q := keepOpen(t, testrig.Namespace(t), memifServer, options).Queues()[0]
	require.NotNil(t, q.Stage(60, nic.Offload{}))
	require.Eventually(t, func() bool {
		pending, err := q.Flush()
		return err == nil && !pending
	}, patience, 10*time.Millisecond)

	require.NotNil(t, q.Stage(60, nic.Offload{}))
	pending, err := q.Flush()
	require.NoError(t, err)
	assert.False(t, pending, "the link is known to be down")
}
