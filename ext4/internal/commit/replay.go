package commit

import (
	"maps"
	"slices"

	"github.com/duet/duet/ext4/internal/alloc"
	"github.com/duet/duet/ext4/internal/disk"
	"github.com/duet/duet/ext4/internal/jbd2"
	"github.com/duet/duet/ext4/internal/layout"
)

// replayBatch is how many blocks a replay has in memory.
const replayBatch = 1024

// A Recovery is the newest committed copy of each block in a journal.
type Recovery map[uint64]jbd2.Copy

// Recover reads a live journal, and makes reads of the disk see what it has committed. It writes nothing.
func Recover(d *disk.Disk, journal *jbd2.Journal) (Recovery, error) {
	copies, err := journal.Recover()
	if err != nil {
		return nil, err
	}
	d.Overlay = func(p []byte, block uint64) error {
		for part := range slices.Chunk(p, d.BlockSize()) {
			if c, ok := copies[block]; ok {
				if err := journal.ReadCopy(part, c); err != nil {
					return err
				}
			}
			block++
		}
		return nil
	}
	return copies, nil
}

// Replay writes the recovered blocks to their places, once all have proved
// sound, and stops the journal, which lies in the given zones. Call it before the volume is shared.
func (c *Committer) Replay(copies Recovery, journalZones alloc.Zones) error {
	journal, order := c.writer.journal, slices.Sorted(maps.Keys(copies))
	scratch := make([]byte, c.geo.BlockSize)
	for _, block := range order {
		if block >= c.geo.Blocks || journalZones.Overlap(layout.OneBlock(block)) {
			return c.disk.Damaged("the journal holds the impossible block %d", block)
		}
		if err := journal.ReadCopy(scratch, copies[block]); err != nil {
			return err
		}
	}
	// If the last writer was killed, the log that was read may not be durable yet.
	if err := c.disk.Flush(); err != nil {
		return err
	}
	for batch := range slices.Chunk(order, replayBatch) {
		blocks := make([]disk.Block, len(batch))
		for i, block := range batch {
			blocks[i] = disk.Block{Number: block, Data: make([]byte, c.geo.BlockSize)}
			if err := journal.ReadCopy(blocks[i].Data, copies[block]); err != nil {
				return err
			}
			if block == c.geo.SuperBlock() { // without the flag, a power cut now would end the replay for good
				c.geo.SuperIn(blocks[i].Data).SetRecoveryFlag(true)
			}
		}
		if err := c.disk.WriteAll(blocks); err != nil {
			return err
		}
	}
	c.disk.Overlay = nil
	if err := c.writer.storeRecoveryFlag(true); err != nil {
		return err
	}
	return journal.Stop()
}
