package ext4_test

import (
	"bytes"
	"errors"
	"io/fs"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4"
	"github.com/duet/duet/internal/testkit/faultdisk"
	"github.com/duet/duet/internal/testkit/testdisk"
)

// A discardWatcher is a disk that only reports its discards.
type discardWatcher struct {
	*faultdisk.Disk
	discard func(off, n int64)
}

func (d discardWatcher) Discard(off, n int64) error {
	d.discard(off, n)
	return nil
}

func TestAPowerCutJustAfterADiscardLosesNothing(t *testing.T) {
	t.Parallel()
	disk, data := faultdisk.FromImage(testdisk.Empty()), testdisk.Bytes(1, 300<<10)
	var discarded atomic.Int64
	fsys, err := ext4.Config{Volatile: true}.Open(discardWatcher{disk, func(off, n int64) {
		for seed := range uint64(10) {
			crashed := disk.Crash(seed)
			_, err := crashed.WriteAt(bytes.Repeat([]byte{0xdd}, int(n)), off)
			assert.NoError(t, err)
			after, err := ext4.Config{ReadOnly: true}.Open(crashed)
			if !assert.NoError(t, err) {
				return
			}
			for _, name := range []string{"kept", "removed", "removed later"} {
				got, err := after.ReadFile(name)
				assert.True(t, bytes.Equal(data, got) || name != "kept" && errors.Is(err, fs.ErrNotExist), "%s: %v", name, err)
			}
			assert.NoError(t, after.Close())
		}
		discarded.Add(n)
	}})
	require.NoError(t, err)
	for _, name := range []string{"removed", "kept", "removed later"} {
		require.NoError(t, fsys.WriteFile(name, data, 0o644))
	}
	require.NoError(t, errors.Join(fsys.Sync(), fsys.Remove("removed"), fsys.Sync(), fsys.Remove("removed later")))
	require.Eventually(t, func() bool { return discarded.Load() >= int64(len(data)) }, time.Minute, 20*time.Millisecond)
	require.NoError(t, fsys.Close())
	assert.EqualValues(t, 2*len(data), discarded.Load())
}
