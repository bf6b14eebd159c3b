package snapshot

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/duet/duet/ext4"
	"github.com/duet/duet/ext4/internal/blockset"
	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/ext4/internal/volume"
)

const (
	// A copy keeps so few and so short reads in progress that the program's own I/O does not queue behind them.
	copyBytes = 512 << 10
	copiers   = 2
	// holeBytes is the unit in which zeroes are left out of an image.
	holeBytes = 4096
)

// A volumeLayout says which blocks of a volume matter.
type volumeLayout struct {
	geo    *layout.Geometry
	unused *blockset.Set
}

func readLayout(device ext4.Device) (l volumeLayout, err error) {
	l.unused, l.geo, err = volume.UnusedBlocks(device)
	return l, err
}

// WriteImage copies the volume on source to image, which must be as large and
// hold only zeroes, as a new sparse file does. It leaves out unused blocks and
// zeroes. It then replays the copy's journal, so that the copy is a clean volume, and syncs it.
//
// Nothing may write to source meanwhile. A [Snapshot] is used up by the copy,
// and closed. If progress is not nil, it is told how many of the bytes have been started.
func WriteImage(ctx context.Context, image, source ext4.Device, progress func(done, total int64)) error {
	c := imageCopy{image: image, source: source, release: func(layout.Run) {}}
	var err error
	s, live := source.(*Snapshot)
	if live {
		defer s.Close()
		defer context.AfterFunc(ctx, func() { _ = s.Close() })()
		c.release = s.client.Release
		c.volumeLayout, err = s.layout()
	} else {
		c.volumeLayout, err = readLayout(source)
	}
	if err == nil {
		err = c.copyUsed(ctx, progress)
	}
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	if live {
		_ = s.Close() // which spares the program while the copy is finished
	}
	return c.finish()
}

type imageCopy struct {
	volumeLayout
	image, source ext4.Device
	// release is told of the blocks that have been read.
	release func(layout.Run)
}

func (c *imageCopy) copyUsed(ctx context.Context, progress func(done, total int64)) error {
	if need := c.geo.Bytes(c.geo.Blocks); c.image.Size() < need {
		return fmt.Errorf("the image has %d bytes; give it at least the volume's %d", c.image.Size(), need)
	}
	used := c.unused.Absent(layout.Run{Count: c.geo.Blocks})
	var done, total int64
	for r := range used {
		total += c.geo.Bytes(r.Count)
	}
	group, ctx := errgroup.WithContext(ctx)
	pieces := make(chan layout.Run)
	for range copiers {
		group.Go(func() error { return c.copyPieces(pieces) })
	}
	group.Go(func() error {
		defer close(pieces)
		for r := range used {
			for at := r.Start; at < r.End(); {
				piece := layout.Run{Start: at, Count: min(r.End()-at, c.geo.BlocksFor(copyBytes))}
				select {
				case pieces <- piece:
				case <-ctx.Done():
					return ctx.Err()
				}
				at, done = piece.End(), done+c.geo.Bytes(piece.Count)
				if progress != nil {
					progress(done, total)
				}
			}
		}
		return nil
	})
	return group.Wait()
}

func (c *imageCopy) copyPieces(pieces <-chan layout.Run) error {
	buffer := make([]byte, copyBytes)
	for r := range pieces {
		data, off := buffer[:c.geo.Bytes(r.Count)], c.geo.Bytes(r.Start)
		if n, err := c.source.ReadAt(data, off); n < len(data) {
			return err
		}
		c.release(r)
		if err := writeSparse(c.image, data, off); err != nil {
			return err
		}
	}
	return nil
}

var zeroes [holeBytes]byte

func writeSparse(w io.WriterAt, data []byte, off int64) error {
	for len(data) > 0 {
		n := 0
		for n < len(data) && !bytes.HasPrefix(zeroes[:], data[n:min(n+holeBytes, len(data))]) {
			n = min(n+holeBytes, len(data))
		}
		if n == 0 {
			n = min(holeBytes, len(data))
		} else if _, err := w.WriteAt(data[:n], off); err != nil {
			return err
		}
		data, off = data[n:], off+int64(n)
	}
	return nil
}

// finish leaves the image as if its program had closed the volume.
func (c *imageCopy) finish() error {
	if err := c.clearMountProtection(); err != nil {
		return err
	}
	// The wrapper hides the image's optional methods, so that this short use takes no lease and offers no snapshots.
	v, err := volume.Open(struct{ ext4.Device }{c.image}, volume.Options{MaxOutage: -1})
	if err != nil {
		return fmt.Errorf("open the copy: %w", err)
	}
	return cmp.Or(v.Close(), c.image.Sync())
}

// clearMountProtection spares the copy's opener the wait for a writer that it never had.
func (c *imageCopy) clearMountProtection() error {
	if c.geo.Incompat&layout.MMP == 0 {
		return nil
	}
	super, block := make(layout.Super, layout.SuperSize), make(layout.MMPBlock, c.geo.BlockSize)
	if _, err := c.image.ReadAt(super, layout.SuperOffset); err != nil || super.MMPBlock() >= c.geo.Blocks {
		return err
	}
	at := c.geo.Bytes(super.MMPBlock())
	if _, err := c.image.ReadAt(block, at); err != nil || !block.HasMagic() {
		return err
	}
	block.Update(layout.MMPClean, time.Now(), c.geo.Sum)
	_, err := c.image.WriteAt(block, at)
	return err
}
