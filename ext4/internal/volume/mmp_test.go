package volume

import (
	"bytes"
	"os"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/duet/duet/ext4/internal/e2fs"
	"github.com/duet/duet/internal/testkit/faultdisk"
)

var (
	withMMP = recipe{4 * mib, "-b 1024 -O mmp -E mmp_update_interval=1"}
	// fastMMP makes the protocol's wait of 11 seconds last for less than one.
	fastMMP = Options{mmpSecond: 50 * time.Millisecond}
)

func TestMMPKeepsOutASecondWriter(t *testing.T) {
	t.Parallel()
	f := mount(t, withMMP.disk(t), fastMMP)
	require.NoError(t, f.ReadOnlyReason())
	n := f.create("file", noise(1, 100))
	require.NoError(t, f.Sync())

	_, err := Open(f.dev, fastMMP)
	require.ErrorIs(t, err, syscall.EBUSY)
	node, _ := os.Hostname()
	require.ErrorContains(t, err, node)
	mount(t, f.dev, Options{ReadOnly: true}).holds(n, noise(1, 100))

	crashed := mount(t, f.dev.Crash(1), fastMMP)
	crashed.holds(n, noise(1, 100))
	crashed.finish()
	f.put(n, noise(2, 100), 0)
	f.finish()
	require.Contains(t, string(e2fs.Save(t, f.dev).Ask("dump_mmp")), "sequence: ff4d4d50")
}

func TestMMPLetsOneOfTwoSimultaneousWritersIn(t *testing.T) {
	t.Parallel()
	d := withMMP.disk(t)
	// Neither claims the volume until both have found it clean.
	var writers atomic.Int64
	both := make(chan struct{})
	d.SetHook(func(op faultdisk.Op, _ int64, _ int) error {
		if op == faultdisk.Write {
			if writers.Add(1) == 2 {
				close(both)
			}
			<-both
		}
		return nil
	})
	var opens errgroup.Group
	opened := make(chan *Volume, 2)
	for range 2 {
		opens.Go(func() error {
			v, err := Open(d, Options{})
			if err == nil {
				opened <- v
			}
			return err
		})
	}
	require.ErrorIs(t, opens.Wait(), syscall.EBUSY)
	require.Len(t, opened, 1)
	fixture{<-opened, t, d}.finish()
}

// A cutOffDevice is one machine's way to a shared device.
type cutOffDevice struct {
	Device
	away atomic.Bool
}

func (d *cutOffDevice) ReadAt(p []byte, off int64) (int, error) {
	if d.away.Load() {
		return 0, syscall.ETIMEDOUT
	}
	return d.Device.ReadAt(p, off)
}

func (d *cutOffDevice) WriteAt(p []byte, off int64) (int, error) {
	if d.away.Load() {
		return 0, syscall.ETIMEDOUT
	}
	return d.Device.WriteAt(p, off)
}

func TestMMPWriterThatWasReplacedInAnOutageWritesNoMore(t *testing.T) {
	t.Parallel()
	d := withMMP.disk(t)
	path := &cutOffDevice{Device: d}
	v, err := openWithoutTimer(path, fastMMP)
	require.NoError(t, err)
	first := fixture{v, t, d}
	n := first.create("file", noise(1, 100))
	require.NoError(t, first.Sync())
	first.put(n, noise(2, 100), 0)
	path.away.Store(true)
	synced := make(chan error)
	go func() { synced <- first.Sync() }()

	second := mount(t, d, fastMMP)
	second.put(n, noise(3, 100), 0)
	second.finish()
	image := d.Image()
	path.away.Store(false)
	require.ErrorIs(t, <-synced, syscall.EBUSY)
	require.ErrorIs(t, first.Close(), syscall.EBUSY)
	require.True(t, bytes.Equal(image, d.Image()))
}

func TestMMPOfAKilledE2fsckIsClearedAsAdvised(t *testing.T) {
	t.Parallel()
	image := e2fs.Save(t, withMMP.disk(t))
	super, err := readSuper(image.Load())
	require.NoError(t, err)
	d := image.Load()
	for i, b := range []byte("PMM\xE2") {
		patch(t, d, int64(super.MMPBlock())*kib+4+int64(i), func(p *byte) { *p = b })
	}
	_, err = Open(d, fastMMP)
	require.ErrorIs(t, err, syscall.EBUSY)
	mount(t, e2fs.Save(t, d).Follow(err).Load(), fastMMP).finish()
}
