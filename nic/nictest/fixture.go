package nictest

import (
	"bytes"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
)

const (
	// patience is how long something that must happen may take on a busy machine.
	patience = 30 * time.Second
	// settle is how long to watch for something that must not happen.
	settle = 30 * time.Millisecond
	// window is how many frames every link must hold while nobody receives.
	window = 32
)

// A fixture is one test's harness, with the steps that the tests share.
type fixture struct {
	*testing.T
	Harness
	config    Config
	queue     nic.Queue // the first
	near, far end
	maxFrame  int
	closeLink func() error
}

func newFixture(t *testing.T, open Opener, c Config) *fixture {
	h := open(t, c)
	f := &fixture{
		T: t, Harness: h, config: c,
		near:      end{h.Link.Info().MAC, linkAddr},
		far:       end{nic.MAC{0x02, 'w', 'i', 'r', 'e', 0}, farAddr},
		maxFrame:  nic.HeaderLen + c.MTU,
		closeLink: sync.OnceValue(h.Link.Close),
	}
	if slices.Contains(c.Options.Addrs, linkAddr6) {
		f.near.addr, f.far.addr = linkAddr6, farAddr6
	}
	t.Cleanup(func() { assert.NoError(t, f.closeLink()) })
	require.NotEmpty(t, h.Link.Queues())
	require.LessOrEqual(t, len(h.Link.Queues()), c.Options.Queues)
	f.queue = h.Link.Queues()[0]
	return f
}

// forget makes the fixture ignore frames built so far. It knows its own by
// the far end's address, which also hides whatever a kernel sends unasked.
func (f *fixture) forget() { f.far.mac[5]++ }

// until polls done, on the test's goroutine.
func (f *fixture) until(what string, done func() bool) {
	f.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(50 * time.Microsecond) {
		require.True(f, time.Now().Before(deadline), "gave up waiting for %s", what)
	}
}

func (f *fixture) inject(frames ...[]byte) {
	for _, frame := range frames {
		require.NoError(f, f.Wire.Inject(frame))
	}
}

// poll calls Receive once, and returns the test's frames, still in the link's memory.
func (f *fixture) poll(q nic.Queue, batchSize int) (ours []nic.Frame) {
	batch := make([]nic.Frame, batchSize)
	n, err := q.Receive(batch)
	require.NoError(f, err)
	for _, frame := range batch[:n] {
		require.GreaterOrEqual(f, len(frame.Data), nic.HeaderLen)
		if nic.MAC(frame.Data[6:]) == f.far.mac {
			ours = append(ours, frame)
		}
	}
	return ours
}

// receive returns copies of at least count frames from the first queue.
func (f *fixture) receive(count, batchSize int) (frames [][]byte) {
	f.Helper()
	f.until("frames from the wire", func() bool {
		for batch := f.poll(f.queue, batchSize); len(batch) > 0; batch = f.poll(f.queue, batchSize) {
			for _, frame := range batch {
				frames = append(frames, bytes.Clone(frame.Data))
			}
		}
		return len(frames) >= count
	})
	return frames
}

// stage stages one frame, if there is room.
func (f *fixture) stage(q nic.Queue, frame []byte, offload nic.Offload) bool {
	var memory []byte
	if gatherer, ok := q.(driver.Gatherer); ok && offload.SegmentSize != 0 && len(frame)%2 == 0 {
		head := int(offload.PayloadStart) + 10
		memory, frame = gatherer.StageHead(head, frame[head:], offload), frame[:head]
	} else {
		memory = q.Stage(len(frame), offload)
	}
	if memory == nil {
		return false
	}
	require.Equal(f, len(frame), len(memory))
	copy(memory, frame)
	return true
}

// flush calls Flush once and reports whether nothing is pending.
func (f *fixture) flush(q nic.Queue) bool {
	pending, err := q.Flush()
	require.NoError(f, err)
	return !pending
}

// send stages frames on the first queue and flushes them all.
func (f *fixture) send(offload nic.Offload, frames ...[]byte) {
	f.Helper()
	for _, frame := range frames {
		f.until("room to stage", func() bool {
			staged := f.stage(f.queue, frame, offload)
			if !staged {
				f.flush(f.queue)
			}
			return staged
		})
	}
	f.until("Flush to finish", func() bool { return f.flush(f.queue) })
}

// captured returns the test's frames that are on the wire now.
func (f *fixture) captured() (frames [][]byte) {
	for {
		frame, err := f.Wire.Capture()
		require.NoError(f, err)
		if frame == nil {
			return frames
		}
		if nic.MAC(frame) == f.far.mac {
			frames = append(frames, frame)
		}
	}
}

// capture waits for at least count frames, without touching the link.
func (f *fixture) capture(count int) (frames [][]byte) {
	f.Helper()
	f.until("frames from the link", func() bool {
		frames = append(frames, f.captured()...)
		return len(frames) >= count
	})
	return frames
}

// same requires equal lists of frames, and reports only the first difference.
func (f *fixture) same(want, got [][]byte) {
	f.Helper()
	for i := range min(len(want), len(got)) {
		require.Equal(f, want[i], got[i], "frame %d", i)
	}
	require.Equal(f, len(want), len(got), "number of frames")
}

// exchange passes a frame of each size each way, all in one batch.
func (f *fixture) exchange(sizes ...int) {
	f.Helper()
	var in, out [][]byte
	for i, size := range sizes {
		in, out = append(in, f.inbound(0, i, size)), append(out, f.outbound(0, i, size))
	}
	f.inject(in...)
	f.same(in, f.receive(len(in), window))
	f.send(nic.Offload{}, out...)
	f.same(out, f.capture(len(out)))
}
