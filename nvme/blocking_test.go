package nvme

import (
	"bytes"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/duet/duet/nvme/internal/block"
)

func TestTransferCountsTheBytesBeforeAnError(t *testing.T) {
	d := newFake(plainInfo)
	d.outcome = func(c block.Command) error {
		if c.Offset == 2*chunkSize {
			return block.MediaError(c.Op)
		}
		return nil
	}
	dev, p := d.device(t), make([]byte, 4<<20)
	n, err := dev.ReadAt(p, 7)
	assert.Equal(t, 2*chunkSize-7, n)
	assert.EqualError(t, err, "read fake: unrecovered read error (NVMe status 0x281)")
	n, err = dev.WriteAt(p, 0)
	assert.Equal(t, 2*chunkSize, n)
	assert.ErrorIs(t, err, block.StatusWriteFault)
	assert.Len(t, dev.shared.unused, len(dev.shared.slots))
}

// Together they want more staging memory than there is.
func TestLargeTransfersShareTheStaging(t *testing.T) {
	d := newFake(plainInfo)
	d.info.Depth, d.info.MaxTransfer = 64, 1<<20
	dev := d.device(t)
	var group errgroup.Group
	for i := range 8 {
		group.Go(func() error {
			want, got := bytes.Repeat([]byte{byte(i + 1)}, 1<<20-1), make([]byte, 1<<20-1)
			for range 5 {
				_, writeErr := dev.WriteAt(want, int64(i*len(want)))
				_, readErr := dev.ReadAt(got, int64(i*len(want)))
				if !assert.True(t, bytes.Equal(want, got)) || writeErr != nil || readErr != nil {
					return errors.Join(writeErr, readErr)
				}
			}
			return nil
		})
	}
	require.NoError(t, group.Wait())
}

func TestNoHealthWithoutALog(t *testing.T) {
	_, err := newFake(plainInfo).device(t).Health()
	assert.ErrorIs(t, err, errors.ErrUnsupported)
}

func TestWriteBuffersAtJoinsItsBuffers(t *testing.T) {
	dev := newFake(plainInfo).device(t)
	for _, c := range []struct{ off, first, second int }{{0, 100, 8092}, {3, 4096, 4096}, {0, chunkSize, 4096}, {0, 0, 0}} {
		buffers := [][]byte{bytes.Repeat([]byte{byte(c.off + 1)}, c.first), nil, bytes.Repeat([]byte{9}, c.second)}
		require.NoError(t, dev.WriteBuffersAt(buffers, int64(c.off)))
		got := make([]byte, c.first+c.second)
		_, err := dev.ReadAt(got, int64(c.off))
		require.NoError(t, err)
		assert.Equal(t, bytes.Join(buffers, nil), got, c)
	}
	assert.ErrorIs(t, dev.WriteBuffersAt([][]byte{make([]byte, 4096)}, dev.Size()), block.StatusOutOfRange)
}

// A volume discards each run of blocks that it frees, so on such a device each must cost nothing.
func TestNothingIsSentForADiscardOnceOneWasRefused(t *testing.T) {
	d, sent := newFake(plainInfo), 0
	d.info.Discard = true
	d.outcome = func(block.Command) error {
		sent++
		return block.StatusInvalidOpcode
	}
	dev := d.device(t)
	for range 3 {
		require.NoError(t, dev.Discard(0, 4096))
	}
	assert.Equal(t, 1, sent)
}
