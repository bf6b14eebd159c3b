package xdp

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/nictest"
	"github.com/duet/duet/nic/wire"
)

func isReadable(t *testing.T, q *queue) bool {
	fds := []unix.PollFd{{Fd: int32(q.Descriptor()), Events: unix.POLLIN}}
	for {
		if ready, err := unix.Poll(fds, 0); err != unix.EINTR {
			require.NoError(t, err)
			return ready == 1
		}
	}
}

// numbersUntil receives until the frame with that number has come.
func numbersUntil(t *testing.T, q *queue, last int) (numbers []int) {
	batch := make([]nic.Frame, 1)
	until(t, "the last frame", func() bool {
		n, err := q.Receive(batch)
		require.NoError(t, err)
		if n == 1 {
			number, _ := nictest.StreamNumber(batch[0].Data)
			numbers = append(numbers, number)
		}
		return slices.Contains(numbers, last)
	})
	return numbers
}

func TestNextRunnerFindsItsPlaceInThePacketRing(t *testing.T) {
	t.Parallel()
	// A runner has received frames 0 to 2 of five, and dies at some step of releasing them.
	for name, c := range map[string]struct {
		size  int
		steps func(r *packetReader)
		want  []int
	}{
		"before":      {60, func(*packetReader) {}, []int{0, 1, 2, 3, 4}},
		"long frames": {9000, func(*packetReader) {}, []int{3, 4}},
		"marking":     {60, func(r *packetReader) { r.header(0).Len = 0 }, []int{1, 2, 3, 4}},
		"after":       {60, (*packetReader).release, []int{3, 4}},
		"giving slots": {60, func(r *packetReader) {
			r.release()
			r.status(1).Store(unix.TP_STATUS_USER)
			r.status(2).Store(unix.TP_STATUS_USER)
		}, []int{3, 4}},
	} {
		t.Run(name, func(t *testing.T) {
			rig := testrig.Veth(t, testnet.VethOptions{MTU: nic.MaxMTU})
			h, wire := mustHold(t, rig.Server, options), nictest.PacketWire(t, rig.Client)
			dead := mustResume(t, h)
			for i := range 5 {
				require.NoError(t, wire.Inject(streamFrame(i, c.size)))
				until(t, "the frame", func() bool { return dead.queues[0].packets.isReady(uint32(i)) })
			}
			n, err := dead.queues[0].Receive(make([]nic.Frame, 3))
			require.NoError(t, err)
			require.Equal(t, 3, n)
			c.steps(dead.queues[0].packets)
			dead.abandon()

			q := mustResume(t, h).queues[0]
			assert.Equal(t, c.want, numbersUntil(t, q, 4))
			for range 2 { // the first may pass the slots of long frames that have gone
				n, err = q.Receive(make([]nic.Frame, 8))
				require.NoError(t, err)
				assert.Zero(t, n)
			}
			assert.False(t, isReadable(t, q))
			for at := range uint32(ringSlots) {
				require.False(t, q.packets.isReady(at), "slot %d would stop the kernel", at)
			}
		})
	}
}

func TestInterfaceThatWasDownDoesNotKeepALoopAwake(t *testing.T) {
	t.Parallel()
	rig := testrig.Veth(t, testnet.VethOptions{})
	q := mustOpen(t, rig.Server, options).queues[0]
	require.NoError(t, rig.SetUp(false))
	for turns := 0; isReadable(t, q); turns++ {
		require.LessOrEqual(t, turns, errorCheckPeriod)
		_, err := q.Receive(make([]nic.Frame, 1))
		require.NoError(t, err)
	}
}

// FuzzDatagramSplitter requires that the pieces of any frame add up to its payload.
func FuzzDatagramSplitter(f *testing.F) {
	f.Add(append(udp(own4, 1), make([]byte, 100)...), uint16(30))
	f.Add(append(udp(own6, 1), "some bytes"...), uint16(1))
	f.Fuzz(func(t *testing.T, frame []byte, size uint16) {
		var s datagramSplitter
		if size == 0 || len(frame) > nic.MaxSuperFrame || !s.start(frame, int(size)) {
			return
		}
		var joined []byte
		for batch, room := make([]nic.Frame, 3), make([]byte, 0, joinSpace); s.hasMore(); {
			space := room
			for _, piece := range batch[:s.fill(batch, &space)] {
				_, transport := transportOf(piece.Data)
				require.Equal(t, len(transport), wire.UDP(transport).Length())
				require.LessOrEqual(t, len(transport), wire.UDPLen+int(size))
				joined = append(joined, transport[wire.UDPLen:]...)
			}
		}
		require.Equal(t, frame[s.headers:], joined)
	})
}
