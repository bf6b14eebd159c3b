package volume

import (
	"flag"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/faultdisk"
)

var outageFlag = flag.Duration("outage", 200*time.Millisecond, "how long the device is away")

// goAway makes every call of the device time out, until the function that it returns is called.
func (f fixture) goAway() (failures *atomic.Int64, comeBack func()) {
	failures = new(atomic.Int64)
	f.dev.SetHook(func(faultdisk.Op, int64, int) error {
		failures.Add(1)
		return syscall.ETIMEDOUT
	})
	return failures, func() { f.dev.SetHook(nil) }
}

func TestVolumeResumesAfterAnOutage(t *testing.T) {
	f := fresh(t, small4K)
	before := f.create("before", noise(1, 9000))
	require.NoError(t, f.Sync())
	failures, comeBack := f.goAway()
	synced := make(chan error, 1)
	go func() {
		_, _, err := f.Append(before, noise(2, 100*kib))
		if err == nil {
			err = f.SyncData(before)
		}
		synced <- err
	}()
	time.Sleep(*outageFlag)
	require.Eventually(t, func() bool { return failures.Load() > 1 }, time.Minute, time.Millisecond)
	require.Empty(t, synced, "nothing is acknowledged during the outage")
	require.NoError(t, f.ReadOnlyReason())
	comeBack()
	require.NoError(t, <-synced)

	after := f.create("after", noise(3, 9000))
	require.NoError(t, f.Sync())
	crashed := mount(t, f.dev.Crash(1), Options{})
	crashed.holds(before, append(noise(1, 9000), noise(2, 100*kib)...))
	crashed.holds(after, noise(3, 9000))
	f.finish()
}

// A flakyDevice lets some calls time out. Part of such a write may have been done.
// It does not claim to be exclusive, so the volume keeps comparing its superblock.
type flakyDevice struct {
	Device
	mu       sync.Mutex
	random   *rand.Rand
	failures int
}

func (d *flakyDevice) fails() (bool, int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.random == nil || d.random.IntN(8) > 0 {
		return false, 0
	}
	d.failures++
	return true, d.random.IntN(3)
}

func (d *flakyDevice) ReadAt(p []byte, off int64) (int, error) {
	if fails, _ := d.fails(); fails {
		return 0, syscall.ETIMEDOUT
	}
	return d.Device.ReadAt(p, off)
}

func (d *flakyDevice) WriteAt(p []byte, off int64) (int, error) {
	if fails, halves := d.fails(); fails {
		_, _ = d.Device.WriteAt(p[:len(p)/2*halves], off)
		return 0, syscall.ETIMEDOUT
	}
	return d.Device.WriteAt(p, off)
}

func (d *flakyDevice) Sync() error {
	if fails, _ := d.fails(); fails {
		return syscall.ETIMEDOUT
	}
	return d.Device.Sync()
}

func TestOutagesAtAnyCallLoseNothing(t *testing.T) {
	for seed := range uint64(3) {
		d := small1K.disk(t)
		flaky := &flakyDevice{Device: d}
		v, err := openWithoutTimer(flaky, Options{CacheBytes: 1})
		require.NoError(t, err)
		flaky.random = rand.New(rand.NewPCG(seed, 4))
		w := newWorkload(fixture{v, t, d}, seed)
		for range 300 {
			w.call()
		}
		require.NoError(t, w.Sync())
		require.Positive(t, flaky.failures)
		flaky.random = nil
		crashed, last := mount(t, d.Crash(seed), Options{}), w.history[len(w.history)-1]
		require.Equal(t, last.names, crashed.tree())
		for _, n := range last.names {
			if file, ok := last.files[n]; ok {
				crashed.holds(n, file.data)
			}
		}
		w.finish()
	}
}

func TestWaitingForTheDeviceEnds(t *testing.T) {
	t.Run("at Close", func(t *testing.T) {
		f := fresh(t, small1K)
		f.create("file", nil)
		failures, _ := f.goAway()
		synced := make(chan error)
		go func() { synced <- f.Sync() }()
		require.Eventually(t, func() bool { return failures.Load() > 1 }, time.Minute, time.Millisecond)
		require.ErrorIs(t, f.Close(), syscall.ETIMEDOUT)
		require.ErrorIs(t, <-synced, syscall.ETIMEDOUT)
	})
	t.Run("at MaxOutage", func(t *testing.T) {
		for _, limit := range []time.Duration{-1, 20 * time.Millisecond} {
			f := mount(t, small1K.disk(t), Options{MaxOutage: limit})
			f.create("file", nil)
			_, comeBack := f.goAway()
			require.ErrorIs(t, f.Sync(), syscall.ETIMEDOUT)
			comeBack()
			require.ErrorIs(t, f.Sync(), syscall.ETIMEDOUT, "what was not durable is lost")
		}
	})
	t.Run("at once on a read-only volume", func(t *testing.T) {
		f := fresh(t, small1K)
		n := f.create("file", noise(1, 9000))
		require.NoError(t, f.Close())
		f = mount(t, f.dev, Options{ReadOnly: true})
		_, comeBack := f.goAway()
		_, err := f.ReadAt(n, make([]byte, 10), 0)
		require.ErrorIs(t, err, syscall.ETIMEDOUT)
		comeBack()
		f.holds(n, noise(1, 9000))
	})
}
