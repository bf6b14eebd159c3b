//go:build dpdk && linux && cgo

package dpdk

import (
	"bytes"
	"encoding/binary"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testnet/testrig"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/nictest"
)

// net_virtio_user is the driver of a PCI device on a virtual bus, and so the
// nearest thing to one: it has an eventfd for an interrupt, and a tx_prepare.
func TestVirtio(t *testing.T) {
	ns, socket := testrig.Namespace(t), filepath.Join(t.TempDir(), "vhost")
	host := testrig.In(t, ns, func() (*link, error) {
		return open("net_vhost0,tso=1,iface="+socket, farOptions, func(d *device, o nic.Options) (*profile, error) {
			p, err := prepare(d, o)
			p.rxRing, p.rxRoom = 8, packetRoom // to see super-frames uncut
			return p, err
		})
	})
	t.Cleanup(func() { assert.NoError(t, host.Close()) })
	l := keepOpen(t, ns, "net_virtio_user0,path="+socket, options)
	require.Eventually(t, host.port.hasCarrier, patience, time.Millisecond)
	q := l.(*link).queues[0]

	t.Run("InterruptEndsWait", func(t *testing.T) {
		require.Equal(t, wakeByInterrupt, q.sleeper.source)
		for round := range 100 {
			n, err := q.Receive(make([]nic.Frame, 1))
			require.NoError(t, err)
			require.Zero(t, n)
			frame, early := tcpFrame(t, 0, round, []byte("wake up")), round%2 == 0
			if !early {
				require.True(t, q.Arm())
			}
			require.NoError(t, nictest.LinkWire(host).Inject(frame))
			if early {
				require.False(t, q.Arm(), "a frame came before the interrupt was on")
			} else {
				giveUp := time.AfterFunc(patience, q.sleeper.rouse)
				require.NoError(t, q.Wait())
				require.True(t, giveUp.Stop(), "no interrupt came")
			}
			require.Equal(t, frame, nextFrame(t, q).Data)
		}
	})

	// nic.Offload is in virtio's terms, so the way through DPDK's must lead back to them.
	t.Run("SuperFrameKeepsItsPseudoHeaderSum", func(t *testing.T) {
		require.True(t, l.Info().Segmentation)
		const addresses, tcpStart, checksumField, protocolTCP = 26, 34, 50, 6
		frame := tcpFrame(t, 0, 0, bytes.Repeat([]byte("0123456789"), 3000))
		sum := protocolTCP + len(frame) - tcpStart
		for i := addresses; i < tcpStart; i += 2 {
			sum += int(binary.BigEndian.Uint16(frame[i:]))
		}
		binary.BigEndian.PutUint16(frame[checksumField:], uint16(sum%0xffff))
		copy(q.Stage(len(frame), nic.Offload{ChecksumStart: tcpStart, ChecksumOffset: 16, SegmentSize: 1460, PayloadStart: 54}), frame)
		_, err := q.Flush()
		require.NoError(t, err)
		got := nextFrame(t, host.queues[0]).Data
		assert.Equal(t, frame[:64], got[:64])
		assert.True(t, bytes.Equal(frame, got))
	})
}
