package disk

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/internal/testkit/faultdisk"
)

const testBlock = 1024

type discarding struct {
	*faultdisk.Disk
	discard func(layout.Run) error
}

func (d discarding) Discard(off, n int64) error {
	return d.discard(layout.Run{Start: uint64(off / testBlock), Count: uint64(n / testBlock)})
}

func withDiscards(discard func(layout.Run) error) *Disk {
	return New(discarding{faultdisk.New(1 << 20), discard}, testBlock)
}

func TestFreedBlocksAreDiscardedUnlessTheyAreWrittenFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		seen := make(chan layout.Run, 8)
		d := withDiscards(func(r layout.Run) error { seen <- r; return nil })
		d.Freed(layout.Run{Start: 10, Count: 5})
		d.Freed(layout.Run{Start: 15, Count: 5})
		require.NoError(t, d.Write(make([]byte, 2*testBlock), 12))
		assert.Equal(t, layout.Run{Start: 10, Count: 2}, <-seen)
		assert.Equal(t, layout.Run{Start: 14, Count: 6}, <-seen)
		time.Sleep(time.Hour)
		assert.Empty(t, seen)
	})
}

func TestAWriteWaitsForTheDiscardOfItsBlocks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, finish, written := make(chan struct{}), make(chan struct{}), make(chan error, 1)
		d := withDiscards(func(layout.Run) error { close(began); <-finish; return nil })
		d.Freed(layout.Run{Start: 10, Count: 5})
		<-began
		require.NoError(t, d.Write(make([]byte, testBlock), 15))
		go func() { written <- d.Write(make([]byte, testBlock), 14) }()
		synctest.Wait()
		assert.Empty(t, written)
		close(finish)
		assert.NoError(t, <-written)
	})
}

func TestARefusedDiscardIsNoFault(t *testing.T) {
	calls := 0
	d := withDiscards(func(layout.Run) error { calls++; return errors.ErrUnsupported })
	d.Freed(layout.Run{Start: 10, Count: 1})
	d.Freed(layout.Run{Start: 20, Count: 1})
	d.FinishDiscards()
	assert.Equal(t, 1, calls)
	assert.NoError(t, d.Fault())
}

func TestNothingIsDiscardedFromAVolumeThatAnotherProgramHasChanged(t *testing.T) {
	device := discarding{faultdisk.New(1 << 20), func(layout.Run) error { t.Error("a discard"); return nil }}
	d := New(device, testBlock)
	changed := errors.New("changed")
	_, err := d.Watch(1, func([]byte) error { return changed })
	require.NoError(t, err)
	_, err = device.WriteAt(append(make([]byte, testBlock-1), 1), testBlock)
	require.NoError(t, err)
	d.Freed(layout.Run{Start: 10, Count: 1})
	d.FinishDiscards()
	assert.ErrorIs(t, d.Fault(), changed)
}
