package nictest

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
)

func testFlushedFramesOutliveClose(f *fixture) {
	var frames [][]byte
	for i := range window {
		frames = append(frames, f.outbound(0, i, 200))
	}
	f.send(nic.Offload{}, frames...)
	require.NoError(f, f.closeLink())
	f.same(frames, f.capture(window))
}

func testDownAndUp(f *fixture) {
	if f.SetUp == nil {
		f.Skip("the harness cannot take the device down")
	}
	for range 2 {
		f.exchange(minFrame, f.maxFrame)
		require.NoError(f, f.SetUp(false))
		f.inject(f.inbound(0, 0, minFrame))
		lost := f.outbound(0, 0, minFrame)
		for range overEveryRing / window {
			for range window {
				f.stage(f.queue, lost, nic.Offload{})
			}
			f.flush(f.queue)
			f.poll(f.queue, window)
		}
		require.NoError(f, f.SetUp(true))

		f.forget()
		var in, out int
		f.until("frames to pass again", func() bool {
			f.inject(f.inbound(0, 0, minFrame))
			f.stage(f.queue, f.outbound(0, 0, minFrame), nic.Offload{})
			f.flush(f.queue)
			time.Sleep(time.Millisecond)
			in, out = in+len(f.receive(0, window)), out+len(f.captured())
			return in > 0 && out > 0
		})
		f.forget()
		f.receive(0, window)
		want := f.inbound(0, 1, minFrame)
		f.inject(want)
		require.Equal(f, want, f.sleepUntilFrame())
	}
}

// A loop that sleeps, and sends nothing, learns that its device is gone.
func testRemovalEndsWait(f *fixture) {
	if f.Remove == nil {
		f.Skip("the harness cannot remove the device")
	}
	removed := background(func() error {
		time.Sleep(settle)
		return f.Remove()
	})
	batch := make([]nic.Frame, window)
	f.until("an error from Receive", func() bool {
		n, err := f.queue.Receive(batch)
		if n == 0 && err == nil && f.queue.Arm() {
			require.NoError(f, f.await("Wait to return", background(f.queue.Wait)))
		}
		return err != nil
	})
	require.NoError(f, <-removed)
}

// So does a loop that never sleeps.
func testRemovalFailsPolling(f *fixture) {
	if f.Remove == nil {
		f.Skip("the harness cannot remove the device")
	}
	require.NoError(f, f.Remove())
	batch := make([]nic.Frame, window)
	f.until("an error from Receive", func() bool {
		f.stage(f.queue, f.outbound(0, 0, minFrame), nic.Offload{})
		_, _ = f.queue.Flush() // may fail first, and must not panic
		_, err := f.queue.Receive(batch)
		return err != nil
	})
}

func testNoAllocation(f *fixture) {
	in, out := f.inbound(0, 0, f.maxFrame), f.outbound(0, 0, f.maxFrame)
	for range window {
		f.inject(in)
	}
	var (
		batch    [1]nic.Frame
		echoed   int
		err      error
		deadline = time.Now().Add(patience)
	)
	// AllocsPerRun adds a run to warm up.
	allocations := testing.AllocsPerRun(window-1, func() {
		n := 0
		for n == 0 && err == nil && time.Now().Before(deadline) {
			n, err = f.queue.Receive(batch[:])
		}
		if n == 1 && err == nil && copy(f.queue.Stage(len(out), nic.Offload{}), out) > 0 {
			echoed++
			_, err = f.queue.Flush()
		}
	})
	require.NoError(f, err)
	require.Equal(f, window, echoed)
	assert.Zero(f, allocations, "per frame")

	assert.Zero(f, testing.AllocsPerRun(window, func() {
		if n, _ := f.queue.Receive(batch[:]); n == 0 {
			_, _ = f.queue.Flush()
			f.queue.Arm()
		}
	}), "per idle turn")
}

func testNoDescriptorLeak(t *testing.T, open Opener, c Config) {
	use := func(t *testing.T) { assert.NotEmpty(t, newFixture(t, open, c).Link.Queues()) }
	t.Run("First", use) // the runtime and libraries keep what they open on first use
	before := countDescriptors(t)
	t.Run("Second", use)
	for deadline := time.Now().Add(patience); countDescriptors(t) > before; time.Sleep(time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "%d descriptors became %d", before, countDescriptors(t))
	}
}

func countDescriptors(t *testing.T) int {
	folder, err := os.Open("/dev/fd")
	require.NoError(t, err)
	defer folder.Close()
	names, err := folder.Readdirnames(0)
	require.NoError(t, err)
	return len(names)
}
