package commit

import (
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/duet/duet/ext4/internal/disk"
	"github.com/duet/duet/ext4/internal/jbd2"
	"github.com/duet/duet/ext4/internal/redo"
)

// RedoUnlocking commits what a dead program had not, as one transaction. Call it after Replay. The caches do not
// see the changes, so the volume must be opened again afterwards.
func (c *Committer) RedoUnlocking(changes *redo.Changes) error {
	if len(changes.Metadata) == 0 {
		return nil
	}
	return c.writeUnlocking(false, func() error {
		for batch := range slices.Chunk(slices.Sorted(maps.Keys(changes.Contents)), replayBatch) {
			if err := redoContents(c.disk, batch, changes.Contents); err != nil {
				return err
			}
		}
		var record jbd2.Transaction
		for block, image := range changes.Metadata {
			record.Blocks = append(record.Blocks, disk.Block{Number: block, Data: image})
		}
		return c.writer.commit(record, true)
	})
}

// redoContents writes only each block's last version, since an earlier one might undo a sync if the power then failed.
func redoContents(d *disk.Disk, numbers []uint64, writes map[uint64][]redo.Write) error {
	var reads errgroup.Group
	reads.SetLimit(disk.Parallel)
	blocks := make([]disk.Block, len(numbers))
	for i, number := range numbers {
		blocks[i] = disk.Block{Number: number, Data: make([]byte, d.BlockSize())}
		if !writes[number][0].Fresh {
			reads.Go(func() error { return d.Read(blocks[i].Data, number) })
		}
	}
	if err := reads.Wait(); err != nil {
		return err
	}
	for _, b := range blocks {
		for _, w := range writes[b.Number] {
			copy(b.Data[w.Offset:], w.Data)
		}
	}
	return d.WriteAll(blocks)
}
