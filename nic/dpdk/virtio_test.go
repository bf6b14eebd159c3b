//go:build dpdk && linux && cgo

package dpdk

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/nictest"
)

// net_virtio_user is the driver of a PCI device on a virtual bus, and so the
// nearest thing to one: it has an eventfd for an interrupt, and a tx_prepare.
func TestVirtio(t *testing.T) {
	ns, socket := testrig.Namespace(t), filepath.Join(t.TempDir(), "vhost")
	host := testrig.In(t, ns, func() (*link, error) {
		return open("net_vhost0,tso=1,iface="+socket, farOptions, func(d *device, o driver.Options) (*profile, error) {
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
				giveUp := time.AfterFunc(patience, q.sleeper.interrupt)
				require.NoError(t, q.Wait())
				require.True(t, giveUp.Stop(), "no interrupt came")
			}
			require.Equal(t, frame, nextFrame(t, q).Data)
		}
		assert.False(t, q.sleeper.polls(), "the interrupt has proved itself")
	})

	// nic.Offload is in virtio's terms, so the way through DPDK's must lead back to them.
	t.Run("SuperFrameKeepsItsPseudoHeaderSum", func(t *testing.T) {
		require.True(t, l.Info().Segmentation)
		const protocolTCP, tcpLen, checksumField = 6, 20, 16
		v4 := tcpFrame(t, 0, 0, bytes.Repeat([]byte("0123456789"), 3000))
		segment := v4[34:]
		v6 := slices.Concat(v4[:12], []byte{0x86, 0xdd, 0x60, 0, 0, 0, byte(len(segment) >> 8), byte(len(segment)), protocolTCP, 64},
			netip.MustParseAddr("2001:2::2").AsSlice(), netip.MustParseAddr("2001:2::1").AsSlice(), segment)
		tagged := func(frame []byte) []byte { return slices.Concat(frame[:12], []byte{0x81, 0, 0, 7}, frame[12:]) }
		for addresses, frames := range map[int][][]byte{2 * 4: {v4, tagged(v4)}, 2 * 16: {v6, tagged(v6)}} {
			for _, frame := range frames {
				tcpStart, sum := len(frame)-len(segment), protocolTCP+len(segment)
				for i := tcpStart - addresses; i < tcpStart; i += 2 {
					sum += int(binary.BigEndian.Uint16(frame[i:]))
				}
				binary.BigEndian.PutUint16(frame[tcpStart+checksumField:], uint16(sum%0xffff))
				copy(q.Stage(len(frame), nic.Offload{
					ChecksumStart: uint16(tcpStart), ChecksumOffset: checksumField, SegmentSize: 1440, PayloadStart: uint16(tcpStart + tcpLen),
				}), frame)
				_, err := q.Flush()
				require.NoError(t, err)
				got := nextFrame(t, host.queues[0]).Data
				assert.Equal(t, frame[:96], got[:96])
				assert.True(t, bytes.Equal(frame, got))
			}
		}
	})
}
