package volume

import (
	"bytes"
	"cmp"
	"time"

	"github.com/duet/duet/ext4/internal/disk"
	"github.com/duet/duet/ext4/internal/jbd2"
	"github.com/duet/duet/ext4/internal/layout"
)

// commitInterval is how long a change waits for a commit that nobody asks for.
const commitInterval = 5 * time.Second

// A depth is how much of an inode has changed.
type depth uint8

const (
	onlyTimes depth = 1 + iota
	beyondTimes
)

// A transaction is the steps that are committed together.
type transaction struct {
	id      uint64
	dirty   map[uint64]*buffer
	inodes  map[uint32]depth
	revoked []uint64
	// freed blocks stay busy until the commit: a crash before it gives them back to their files.
	freed []layout.Run
	// images are the dirty blocks as they were when the commit began.
	images map[uint64][]byte
	// mayLogData says that the shortcut is open, or about to be.
	mayLogData bool
}

func newTransaction(id uint64) *transaction {
	return &transaction{id: id, dirty: map[uint64]*buffer{}, inodes: map[uint32]depth{}}
}

// size is about the blocks that the transaction takes in the log, and in memory.
func (t *transaction) size(geo *layout.Geometry) int {
	return len(t.dirty) + (8*len(t.revoked)+16*len(t.freed))/geo.BlockSize
}

// freeing reports that a commit will make blocks available.
func (v *Volume) freeing() bool {
	return len(v.running.freed) > 0 || v.committing != nil && len(v.committing.freed) > 0
}

// commit waits until a transaction is durable. Whoever finds no commit under
// way makes one, for all who have come meanwhile.
func (v *Volume) commit(id uint64) error {
	for v.committed < id {
		switch {
		case v.disk.Fault() != nil:
			return v.disk.Fault()
		case v.committing != nil:
			v.changed.Wait()
		case len(v.running.dirty) == 0:
			return nil
		default:
			v.commitRunning()
		}
	}
	return nil
}

// commitRunning waits. It leaves a failure in the disk's Fault.
func (v *Volume) commitRunning() {
	t := v.running
	v.running, v.committing = newTransaction(t.id+1), t
	if !v.mounted {
		v.superblock().SetMounted(time.Now())
		v.seal(v.super)
		t.dirty[v.super.block] = v.super
	}
	t.images = make(map[uint64][]byte, len(t.dirty))
	record := jbd2.Transaction{Revoked: t.revoked}
	for block, b := range t.dirty {
		t.images[block] = bytes.Clone(b.data)
		record.Blocks = append(record.Blocks, disk.Block{Number: block, Data: t.images[block]})
	}
	t.dirty, t.mayLogData = nil, v.shortcutOpen || v.shortcutDue()
	defer v.changed.Broadcast()

	err := v.unlocked(func() error {
		if err := v.store(record, len(t.freed) > 0); err != nil || v.mounted {
			return err
		}
		// The time is for programs that do not read the journal, so it goes to its place at once.
		v.mounted = true
		return cmp.Or(v.disk.Write(t.images[v.super.block], v.super.block), v.disk.Flush())
	})
	if err != nil {
		_ = v.disk.Stop(err)
		return // t stays as committing, so that reads still see it
	}
	for block, image := range t.images {
		v.logged[block] = image
	}
	for _, block := range t.revoked {
		delete(v.logged, block)
	}
	for _, r := range t.freed {
		v.setBusy(r, false)
	}
	v.committing, v.committed = nil, t.id
}

// store runs without mu.
func (v *Volume) store(record jbd2.Transaction, frees bool) error {
	fits := func() bool {
		return v.journal.Fits(len(record.Blocks)+v.maxLoggedData(), len(record.Revoked)+len(v.loggedData))
	}
	if !fits() || len(v.logged) > v.maxCached/2 || v.shortcutDue() {
		if err := v.makeRoomInLog(); err != nil {
			return err
		}
	}
	if !fits() {
		return layout.Damaged("the journal is too short for a change of %d blocks", len(record.Blocks))
	}
	if taken, err := v.takeShortcut(record, frees); taken {
		return err
	}
	// File contents go first, so that no committed extent shows stale blocks.
	contents := make(chan error, 1)
	go func() { contents <- v.data.WritebackForCommit() }()
	if err := cmp.Or(v.journal.Log(v.revokeLoggedData(record)), <-contents); err != nil {
		return err
	}
	return v.journal.Commit()
}

func (v *Volume) makeRoomInLog() error {
	if !v.flagged {
		if err := v.storeRecoveryFlag(true); err != nil {
			return err
		}
	}
	if err := v.checkpoint(); err != nil {
		return err
	}
	v.shortcutOpen = v.shortcutOpen || v.shortcutDue()
	return v.journal.Restart(v.geo, v.shortcutOpen)
}

// checkpoint makes the logged blocks durable in their places. It runs without mu.
func (v *Volume) checkpoint() error {
	blocks := make([]disk.Block, 0, len(v.logged))
	for block, image := range v.logged {
		blocks = append(blocks, disk.Block{Number: block, Data: image})
	}
	if err := cmp.Or(v.data.WritebackForCommit(), v.disk.WriteAll(blocks)); err != nil {
		return err
	}
	v.loggedData = nil
	v.mu.Lock()
	clear(v.logged)
	v.mu.Unlock()
	return v.disk.Flush()
}

// settle leaves the volume as Linux does when it unmounts one. It waits.
func (v *Volume) settle() error {
	if err := v.syncAll(); err != nil || !v.flagged && !v.mounted {
		return err
	}
	err := v.update(func() error {
		v.editSuper().SetSummary(uint64(v.free.blocks), uint32(v.free.inodes), v.step.now)
		return nil
	})
	if err := cmp.Or(err, v.commit(v.running.id)); err != nil {
		return err
	}
	return v.unlocked(v.emptyJournal)
}

func (v *Volume) emptyJournal() error {
	if err := v.checkpoint(); err != nil {
		return err
	}
	if err := v.journal.Stop(); err != nil {
		return err
	}
	return v.storeRecoveryFlag(false)
}

// admitWriter empties the journal before another program gets to write to the image.
func (v *Volume) admitWriter(admit func()) {
	if v.enter() != nil {
		admit()
		return
	}
	defer v.leave()
	for v.committing != nil && v.disk.Fault() == nil {
		v.changed.Wait()
	}
	if v.disk.Fault() != nil || !v.flagged {
		admit()
		return
	}
	v.committing = &transaction{id: v.committed, mayLogData: true}
	_ = v.unlocked(func() error {
		defer admit()
		return v.emptyJournal()
	})
	v.committing = nil
	v.changed.Broadcast()
}

// arm sees to it that a commit comes. An idle volume has no timer and no goroutine.
func (v *Volume) arm() {
	if v.timer != nil {
		return
	}
	v.timer = time.AfterFunc(commitInterval, func() {
		if v.enter() == nil {
			defer v.leave()
			v.timer = nil
			_ = v.syncAll() // a failure stays in the disk's Fault, for the next write or sync
		}
	})
}

func (v *Volume) disarm() {
	if v.timer != nil {
		v.timer.Stop()
	}
}
