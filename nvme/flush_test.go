package nvme

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nvme/internal/block"
)

// failingOnce is a device that gives status to its first Flush, and to no other.
func failingOnce(status Status) *fakeDriver {
	d, told := newFake(plainInfo), false
	d.outcome = func(c block.Command) error {
		if c.Op != block.Flush || told {
			return nil
		}
		told = true
		return status
	}
	return d
}

func TestNoSyncSucceedsAfterAFlushHasLostWrites(t *testing.T) {
	for name, flushing := range map[string]Command{
		"a flush":                  {Op: Flush},
		"FUA by a flush":           {Op: WriteZeroes, Length: 512, FUA: true},
		"a discard that is not so": {Op: Discard, Length: 512},
	} {
		for _, status := range []Status{block.StatusWriteFault, block.StatusCapacityExceeded, block.StatusInternal} {
			q, _ := openQueue(t, failingOnce(status))
			require.ErrorIs(t, runAll(t, q, flushing)[0], status, name)
			for range 2 {
				err := q.device.Sync()
				assert.ErrorIs(t, err, status, name)
				assert.ErrorContains(t, err, "open the device again", name)
			}
			_, err := q.device.WriteAt([]byte{1}, 0)
			assert.NoError(t, err, name)
		}
	}
}

func TestUnansweredFlushMayBeTriedAgain(t *testing.T) {
	for _, status := range []Status{block.StatusTimeout, block.StatusHostPath, block.StatusNamespaceNotReady} {
		dev := failingOnce(status).device(t)
		require.ErrorIs(t, dev.Sync(), status)
		assert.NoError(t, dev.Sync())
	}
}
