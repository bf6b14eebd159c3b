package volume

import (
	"fmt"
	"syscall"
	"time"

	"github.com/duet/duet/ext4/internal/cow"
	"github.com/duet/duet/ext4/internal/disk"
	"github.com/duet/duet/ext4/internal/jbd2"
	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/ext4/internal/mmp"
)

var errChanged = fmt.Errorf("another program, such as e2fsck, tune2fs or resize2fs, changed the volume while it was open: %w; "+
	"open it again, and close it before you run such a program", syscall.EBUSY)

// A deviceClaim is a volume's protection against other writers of its device.
type deviceClaim struct {
	geo  *layout.Geometry
	disk *disk.Disk
	mmp  *mmp.Claim // nil without the feature mmp
	// snapshots is how other programs read the volume meanwhile. It may be nil.
	snapshots *cow.Server
}

// acquire makes sure that no other program writes to the volume unnoticed. See disk.ExcludeOthers for prepare.
func (c *deviceClaim) acquire(super layout.Super, mmpSecond time.Duration, prepare func(admit func())) (err error) {
	if c.geo.Incompat&layout.MMP == 0 {
		c.disk.ExcludeOthers(prepare)
		return c.watchSuper()
	}
	// This volume gets no lease, which would stop the heartbeat that keeps the tools out.
	if err := c.watchSuper(); err != nil {
		return err
	}
	c.mmp, err = mmp.Acquire(c.disk, c.geo, super, mmpSecond)
	return err
}

// acquireToRead makes reads of the device fail once another program has changed the volume.
func (c *deviceClaim) acquireToRead() error {
	c.disk.ExcludeOthers(func(admit func()) { admit() })
	c.disk.CheckReads()
	return c.watchSuper()
}

func (c *deviceClaim) watchSuper() error {
	_, err := c.disk.Watch(c.geo.SuperBlock(), func([]byte) error { return errChanged })
	return err
}

// release must run without the volume's lock, because it waits for prepare.
func (c *deviceClaim) release() error {
	defer c.disk.Close()
	c.snapshots.Close()
	c.disk.FinishDiscards()
	if c.mmp == nil {
		return nil
	}
	defer func() { c.mmp = nil }()
	return c.mmp.Release()
}

// markDamaged makes e2fsck -p check the volume, and keeps the next opener from
// writing. The journal, which may be nil, gets a mark too, because a replay may write an
// older superblock over the marked one. If the device fails, there is nowhere to record that.
func (c *deviceClaim) markDamaged(journal *jbd2.Journal) {
	if journal != nil {
		_ = journal.Abort()
	}
	_ = c.disk.Amend(c.geo.SuperBlock(), func(block []byte) bool {
		super := c.geo.SuperIn(block)
		if !super.HasMagic() || !super.ChecksumOK() || !super.StateOK() {
			return false
		}
		super.MarkErrors()
		super.SetChecksum()
		return true
	})
}

// prepareForWriter empties the journal before another program gets to write to the image, since not all tools replay it.
func (v *Volume) prepareForWriter(admit func()) {
	if v.lockForCall() != nil {
		admit()
		return
	}
	defer v.unlockAfterCall()
	_ = v.committer.EmptyJournalUnlocking(admit) // a failure stays in the disk's Fault
}
