package volume

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/duet/duet/ext4/internal/disk"
	"github.com/duet/duet/ext4/internal/jbd2"
	"github.com/duet/duet/ext4/internal/layout"
)

// replayBatch is how many blocks a replay has in memory.
const replayBatch = 1024

// A foundLog is the journal as Open finds it.
type foundLog struct {
	extents []layout.Extent
	copies  map[uint64]jbd2.Copy
	// unclean says that the last writer did not get to the end of Close.
	unclean bool
}

// openJournal makes reads of the disk see what the journal has committed. It
// trusts no metadata that a replay might mend.
func (v *Volume) openJournal(super layout.Super) (log foundLog, err error) {
	needed := super.Incompat()&layout.NeedsRecovery != 0
	log.unclean = needed || super.TornOverRecoveryFlag()
	if super.Compat()&layout.HasJournal == 0 || super.JournalInode() == 0 {
		if needed {
			return log, fmt.Errorf("replay of a journal on another device: %w; replay it with e2fsck", errors.ErrUnsupported)
		}
		return log, nil
	}
	log.extents, err = v.journalExtents(super.JournalInode())
	if err == nil {
		v.journal, err = jbd2.Open(v.disk, log.extents)
	}
	for v.cache.Len() > 0 {
		v.cache.Evict()
	}
	if err == nil && !needed && v.journal.Live() {
		err = layout.Damaged("the journal is in use, but the superblock says not")
	}
	if !needed && (errors.Is(err, ErrDamaged) || errors.Is(err, errors.ErrUnsupported)) {
		v.readOnly = cmp.Or(v.readOnly, err)
		return foundLog{}, nil
	}
	if err != nil || !v.journal.Live() {
		return log, err
	}
	log.copies, err = v.journal.Recover()
	if err != nil {
		return log, err
	}
	v.disk.Overlay = func(p []byte, block uint64) error {
		for part := range slices.Chunk(p, v.disk.BlockSize()) {
			if c, ok := log.copies[block]; ok {
				if err := v.journal.ReadCopy(part, c); err != nil {
					return err
				}
			}
			block++
		}
		return nil
	}
	return log, nil
}

func (v *Volume) journalExtents(ino uint32) ([]layout.Extent, error) {
	if ino >= v.geo.FirstInode || ino > v.geo.InodesPerGroup {
		return nil, v.damaged("the journal has the impossible inode %d", ino)
	}
	block := make([]byte, v.geo.BlockSize)
	if err := v.disk.Read(block, v.geo.DescriptorBlock(0)); err != nil {
		return nil, err
	}
	offset := int(ino-1) * v.geo.InodeSize
	table := layout.Run{Start: layout.Group(block[:v.geo.DescriptorSize]).InodeTable(), Count: v.geo.InodeTableBlocks()}
	if !v.inside(table) {
		return nil, v.damaged("the first inode table is outside the volume")
	}
	if err := v.disk.Read(block, table.Start+uint64(offset/v.geo.BlockSize)); err != nil {
		return nil, err
	}
	in := inode{Inode: block[offset%v.geo.BlockSize:][:v.geo.InodeSize], ino: ino}
	if err := v.vet(&in); err != nil {
		return nil, err
	}
	return v.allExtents(in)
}

// replay writes the journal's blocks to their places, once all have proved sound.
func (v *Volume) replay(log foundLog) error {
	if !log.unclean {
		return nil
	}
	own := zonesOf(nil, log.extents)
	order := slices.Sorted(maps.Keys(log.copies))
	scratch := make([]byte, v.geo.BlockSize)
	for _, block := range order {
		if block >= v.geo.Blocks || own.overlap(layout.Run{Start: block, Count: 1}) {
			return v.damaged("the journal holds the impossible block %d", block)
		}
		if err := v.journal.ReadCopy(scratch, log.copies[block]); err != nil {
			return err
		}
	}
	// If the last writer was killed, the log that was read may not be durable yet.
	if err := v.disk.Flush(); err != nil {
		return err
	}
	for batch := range slices.Chunk(order, replayBatch) {
		blocks := make([]disk.Block, len(batch))
		for i, block := range batch {
			blocks[i] = disk.Block{Number: block, Data: make([]byte, v.geo.BlockSize)}
			if err := v.journal.ReadCopy(blocks[i].Data, log.copies[block]); err != nil {
				return err
			}
			if block == v.geo.SuperBlock() { // or a power cut now would end the replay for good
				setRecoveryFlag(v.geo.SuperIn(blocks[i].Data), true)
			}
		}
		if err := v.disk.WriteAll(blocks); err != nil {
			return err
		}
	}
	v.disk.Overlay = nil
	if err := v.storeRecoveryFlag(true); err != nil {
		return err
	}
	return v.journal.Stop()
}

func setRecoveryFlag(super layout.Super, set bool) {
	features := super.Incompat() &^ layout.NeedsRecovery
	if set {
		features |= layout.NeedsRecovery
	}
	super.SetIncompat(features)
	super.SetChecksum()
}

// storeRecoveryFlag makes the one change to metadata that does not go through the journal.
func (v *Volume) storeRecoveryFlag(set bool) error {
	block := make([]byte, v.geo.BlockSize)
	if err := v.disk.Read(block, v.geo.SuperBlock()); err != nil {
		return err
	}
	setRecoveryFlag(v.geo.SuperIn(block), set)
	if err := v.disk.Write(block, v.geo.SuperBlock()); err != nil {
		return err
	}
	v.flagged = set
	return v.disk.Flush()
}
