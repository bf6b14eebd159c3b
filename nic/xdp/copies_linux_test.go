package xdp

import (
	"bytes"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/nictest"
)

func numberedCopy(number int) []byte { return udp(netip.IPv6LinkLocalAllNodes(), uint16(number)) }

// Twice over, so that the ring wraps.
func TestStormOfCopiesIsBoundedAndCounted(t *testing.T) {
	b := newBench(t, nativeHook, driver.Options{Addrs: []netip.Addr{own6}})
	const storm = 500
	for range 2 {
		before := b.Drops()[driver.DropRingFull]
		for i := range storm {
			require.NoError(t, b.wire.Inject(numberedCopy(i)))
			until(t, "the host to hear it", func() bool {
				frame, err := b.host.Capture()
				require.NoError(t, err)
				return frame != nil
			})
		}
		require.NoError(t, b.wire.Inject(tcp(own6, 1)))
		q, batch := b.queues[0], make([]nic.Frame, 64)
		until(t, "the stack's own frame", func() bool { return q.rx.producer.Load() != q.rx.next })
		n, err := q.Receive(batch)
		require.NoError(t, err)
		require.Equal(t, copiesPerBatch+1, n, "the storm leaves room")

		rest := received(t, b.link)
		for i, frame := range rest {
			require.Equal(t, numberedCopy(copiesPerBatch+i), frame.Data)
		}
		kept := copiesPerBatch + len(rest)
		assert.GreaterOrEqual(t, kept, 230)
		assert.EqualValues(t, storm-kept, b.Drops()[driver.DropRingFull]-before)
	}
}

func TestOversizeFramesAreCounted(t *testing.T) {
	b := newBench(t, nativeHook, driver.Options{Addrs: []netip.Addr{own6}})
	for _, d := range []testnet.Device{b.rig.Server, b.rig.Client} {
		require.NoError(t, d.SetMTU(3000))
	}
	for _, frame := range [][]byte{numberedCopy(0), tcp(own6, 1)} {
		require.NoError(t, b.wire.Inject(append(frame, make([]byte, 2500)...)))
	}
	until(t, "both drops", func() bool { return b.Drops()[driver.DropOversize] == 2 })
	assert.False(t, b.queues[0].hasArrivals() || b.queues[0].copies.waiting())
}

func TestCopiesWaitForTheNextRunner(t *testing.T) {
	rig := testrig.Veth(t, testnet.VethOptions{})
	h, wire := mustHold(t, on(nativeHook, rig.Server), driver.Options{Addrs: []netip.Addr{own6}}), nictest.PacketWire(t, rig.Client)
	for i := range 3 {
		require.NoError(t, wire.Inject(numberedCopy(i)))
		l := mustResume(t, h)
		var batch [2]nic.Frame
		until(t, "the copy", func() bool {
			n, err := l.queues[0].Receive(batch[:])
			require.NoError(t, err)
			return n > 0
		})
		require.True(t, bytes.Equal(numberedCopy(i), batch[0].Data))
		if copies := l.queues[0].copies; i == 1 {
			copies.ring.consumer.Store(3) // as a runner gone wrong might
			assert.Zero(t, copies.receive(batch[:], 0))
		}
		require.NoError(t, l.Close())
	}
}
