package nvmetest

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/duet/duet/nvme"
)

// eachSeed runs a workload on a device whose first bytes equal model, and checks that they still do.
func eachSeed(t *testing.T, target Target, workload func(t *testing.T, dev *nvme.Device, d randomSource, model []byte)) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			dev, d := target.open(t), newRandomSource(seed)
			model := d.bytes(target.span(dev))
			write(t, dev, model, 0)
			workload(t, dev, d, model)
			target.verify(t, dev, model)
		})
	}
}

func testBlockingModel(t *testing.T, target Target) {
	eachSeed(t, target, func(t *testing.T, dev *nvme.Device, d randomSource, model []byte) {
		size := dev.BlockSize()
		for range target.scale(400) {
			n := d.length(len(model) / 4)
			at := d.IntN(len(model) - n + 1)
			if d.IntN(3) == 0 {
				at -= at % size
			}
			off, part := int64(at), model[at:at+n]
			switch choice := d.IntN(40); {
			case choice < 16:
				sameBytes(t, part, read(t, dev, off, n), off)
			case choice < 32:
				copy(part, d.bytes(n))
				write(t, dev, part, off)
			case choice < 36:
				clear(part)
				require.NoError(t, dev.WriteZeroes(off, int64(n)))
			case choice < 39:
				require.NoError(t, dev.Discard(off, int64(n)))
				// Only whole blocks are now undefined. The rest must have stayed.
				if from, to := (at+size-1)/size*size, (at+n)/size*size; from < to {
					write(t, dev, model[from:to], int64(from))
				}
			default:
				require.NoError(t, dev.Sync())
			}
		}
	})
}

// testQueueModel keeps up to 16 commands open on ranges that do not overlap.
func testQueueModel(t *testing.T, target Target) {
	target.Config.Memory = 4 << 20
	eachSeed(t, target, func(t *testing.T, dev *nvme.Device, d randomSource, model []byte) {
		w := fastWorkload{t: t, dev: dev, randomSource: d, model: model, queue: newQueue(t, dev), buffers: map[uint64][]byte{}}
		depth := min(dev.Info().Depth, 16)
		for left := target.scale(1200); left > 0 || len(w.open) > 0; {
			var batch []nvme.Command
			for ; left > 0 && len(w.open) < depth; left-- {
				c, ok := w.choose()
				if !ok {
					break
				}
				batch = append(batch, c)
			}
			submit(t, w.queue, batch...)
			for _, done := range await(t, w.queue, 1+d.IntN(depth)) {
				w.complete(done)
			}
		}
		require.NoError(t, w.queue.Close())
	})
}

type fastWorkload struct {
	t            *testing.T
	dev          *nvme.Device
	queue        *nvme.Queue
	randomSource randomSource
	model        []byte
	open         []nvme.Command    // each with its Length set, whatever its Op
	buffers      map[uint64][]byte // by tag
}

// choose opens a random command, unless it meets an open one or finds no memory.
func (w *fastWorkload) choose() (c nvme.Command, ok bool) {
	size := w.dev.BlockSize()
	blocks := len(w.model) / size
	n := w.randomSource.length(blocks / 8)
	c = nvme.Command{
		Offset: int64(w.randomSource.IntN(blocks-n+1) * size), Length: int64(n * size),
		FUA: w.randomSource.IntN(30) == 0, Tag: w.randomSource.Uint64(),
	}
	if slices.ContainsFunc(w.open, func(o nvme.Command) bool {
		return o.Offset < c.Offset+c.Length && c.Offset < o.Offset+o.Length
	}) {
		return c, false
	}
	part := w.model[c.Offset:][:c.Length]
	switch choice := w.randomSource.IntN(60); {
	case choice < 53:
		// Start on any block of a buffer, so that some transfers start inside a page.
		skip := w.randomSource.IntN(8) * size
		b, err := w.dev.Alloc(skip + len(part))
		if err != nil {
			require.NotEmpty(w.t, w.open, err)
			return c, false
		}
		c.Op, c.Data = nvme.Read, b[skip:]
		w.buffers[c.Tag] = b
		if choice%2 == 0 {
			copy(part, w.randomSource.bytes(len(part)))
			copy(c.Data, part)
			c.Op = nvme.Write
		}
	case choice < 57:
		c.Op = nvme.WriteZeroes
		clear(part)
	case choice < 59:
		c.Op = nvme.Discard
	default:
		c.Op, c.Length = nvme.Flush, 0
	}
	w.open = append(w.open, c)
	return c, true
}

func (w *fastWorkload) complete(done nvme.Completion) {
	i := slices.IndexFunc(w.open, func(c nvme.Command) bool { return c.Tag == done.Tag })
	require.GreaterOrEqual(w.t, i, 0, "tag %d is not open", done.Tag)
	c := &w.open[i]
	require.NoError(w.t, done.Err, "op %d of %d bytes at %d", c.Op, c.Length, c.Offset)
	part := w.model[c.Offset:][:c.Length]
	switch c.Op {
	case nvme.Discard: // leaves the range undefined, so define it
		c.Op = nvme.WriteZeroes
		clear(part)
		submit(w.t, w.queue, *c)
		return
	case nvme.Read, nvme.Write:
		sameBytes(w.t, part, c.Data, c.Offset)
		w.dev.Free(w.buffers[c.Tag])
		delete(w.buffers, c.Tag)
	}
	w.open = slices.Delete(w.open, i, i+1)
}

// testNeighbours has more goroutines than the queue has room for write stripes that share blocks.
func testNeighbours(t *testing.T, target Target) {
	const writers, stripe = 12, 301
	target.Config.Depth = 4
	dev := target.open(t)
	rounds := target.scale(40)
	want := newRandomSource(3).bytes(rounds * writers * stripe)
	write(t, dev, make([]byte, len(want)), 0)
	var group errgroup.Group
	for writer := range writers {
		group.Go(func() error {
			got := make([]byte, stripe)
			for at := writer * stripe; at < len(want); at += writers * stripe {
				if _, err := dev.WriteAt(want[at:][:stripe], int64(at)); err != nil {
					return err
				}
				if _, err := dev.ReadAt(got, int64(at)); err != nil {
					return err
				}
				if !bytes.Equal(got, want[at:][:stripe]) {
					return fmt.Errorf("the stripe at %d was lost", at)
				}
			}
			return nil
		})
	}
	require.NoError(t, group.Wait())
	target.verify(t, dev, want)
}
