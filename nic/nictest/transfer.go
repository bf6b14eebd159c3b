package nictest

import (
	"slices"
	"time"

	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
)

// overEveryRing is more frames than any driver's ring holds.
const overEveryRing = 10000

func testInfo(f *fixture) {
	info := f.Link.Info()
	assert.Equal(f, f.config.MTU, info.MTU)
	assert.NotZero(f, info.MAC)
	assert.Zero(f, info.MAC[0]&1, "%s is a group address", info.MAC)
	assert.True(f, info.Checksum || !info.Segmentation, "Segmentation implies Checksum")
	assert.True(f, slices.Equal(f.Link.Queues(), f.Link.Queues()), "Queues changes")
	assert.True(f, f.flush(f.queue), "nothing was staged")
}

func testSizes(f *fixture) {
	sizes := []int{minFrame, minFrame + 1, f.maxFrame - 1, f.maxFrame}
	// Drivers change buffers at multiples of 256 bytes.
	for edge := 256; edge < f.maxFrame; edge += 256 {
		sizes = append(sizes, edge-1, edge, edge+1)
	}
	for batch := range slices.Chunk(sizes, 5) {
		f.exchange(batch...)
	}
}

func testARP(f *fixture) {
	everyone := end{nic.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}, f.near.addr}
	for _, frame := range [][]byte{f.arp(layers.ARPRequest, f.far, everyone), f.arp(layers.ARPReply, f.far, f.near)} {
		f.inject(frame)
		assert.Equal(f, frame, f.receive(1, 1)[0][:len(frame)])
	}
	reply := f.arp(layers.ARPReply, f.near, f.far)
	f.send(nic.Offload{}, reply)
	assert.Equal(f, reply, f.capture(1)[0][:len(reply)])
}

func testBatches(f *fixture) {
	for _, batchSize := range []int{1, 3, window, 4 * window} {
		var frames [][]byte
		for i := range window {
			frames = append(frames, f.inbound(0, batchSize+i, f.maxFrame-i%3*700))
		}
		f.inject(frames...)
		require.Empty(f, f.poll(f.queue, 0))
		f.same(frames, f.receive(window, batchSize))
	}
}

// Received frames stay intact until the next Receive, whatever arrives or leaves.
func testHeldFramesSurvive(f *fixture) {
	want := f.inbound(0, 1, f.maxFrame)
	f.inject(want)
	var held []nic.Frame
	f.until("a frame", func() bool {
		held = f.poll(f.queue, 1)
		return len(held) > 0
	})
	other := f.inbound(0, 2, f.maxFrame)
	for range overEveryRing {
		f.inject(other)
	}
	f.send(nic.Offload{}, f.outbound(0, 3, f.maxFrame))
	f.capture(1)
	assert.Equal(f, want, held[0].Data)
}

// A burst may lose frames, but damages none and costs the link no buffer.
func testReceiveOverflow(f *fixture) {
	var frames [][]byte
	for i := range window {
		frames = append(frames, f.inbound(0, i, f.maxFrame-i))
	}
	for range 2 {
		for i := range overEveryRing {
			f.inject(frames[i%window])
		}
		f.until("the overflow to be counted", func() bool {
			f.inject(frames...)
			drops := f.drops()
			return !f.CountsOverflow || drops[driver.DropRingFull]+drops[driver.DropNoBuffer] > 0
		})
		for got := f.receive(window, window); len(got) > 0; got = f.receive(0, window) {
			for _, frame := range got {
				require.Equal(f, frames[numberOf(frame)%window], frame)
			}
			time.Sleep(settle)
		}
	}
	if drops := f.drops(); f.CountsOverflow {
		assert.Zero(f, drops[driver.DropOversize]+drops[driver.DropTransmitError], drops)
	}
	f.forget()
	for i := range frames {
		frames[i] = f.inbound(0, i, f.maxFrame-i)
	}
	for range overEveryRing / window / 2 {
		f.inject(frames...)
		f.same(frames, f.receive(window, window))
	}
}

// Stage runs out of room and recovers, and all that it took leaves in order
// with no more prompting than Flush asked for.
func testTransmitBurst(f *fixture) {
	for _, size := range []int{minFrame, f.maxFrame} {
		for range 3 {
			var want, got [][]byte
			f.until("room to stage", func() bool {
				f.flush(f.queue)
				for frame := f.outbound(0, 0, size); f.stage(f.queue, frame, nic.Offload{}); frame = f.outbound(0, len(want), size) {
					want = append(want, frame)
					require.Less(f, len(want), 10*overEveryRing, "Stage has no bound")
				}
				return len(want) > 0
			})
			f.until("Flush to finish", func() bool {
				got = append(got, f.captured()...)
				return f.flush(f.queue)
			})
			f.same(want, append(got, f.capture(len(want)-len(got))...))
		}
	}
}
