package commit

import (
	"cmp"
	"slices"
	"sync"

	"github.com/duet/duet/ext4/internal/datacache"
	"github.com/duet/duet/ext4/internal/disk"
	"github.com/duet/duet/ext4/internal/jbd2"
	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/ext4/internal/metacache"
)

// A logWriter writes transactions to the journal, and from there to their
// places. Its methods run without the volume's lock, in one goroutine at a time.
type logWriter struct {
	mu      *sync.Mutex // the volume's lock, which checkpoint takes for an instant
	geo     *layout.Geometry
	disk    *disk.Disk
	journal *jbd2.Journal
	cache   *metacache.Cache
	data    *datacache.Cache

	// flagged says that the superblock on the disk has the flag needs_recovery.
	flagged     bool
	dataJournal dataJournal
}

// commit makes a transaction durable, with all file contents that were written before it.
func (w *logWriter) commit(record jbd2.Transaction, frees bool) error {
	fits := func() bool {
		return w.journal.Fits(len(record.Blocks)+w.maxLoggedData(), len(record.Revoked)+len(w.dataJournal.logged))
	}
	if !fits() || w.cache.LoggedLen() > w.cache.Limit()/2 || w.dataJournal.due() {
		if err := w.restartJournal(); err != nil {
			return err
		}
	}
	if !fits() {
		return layout.Damaged("the journal is too short for a change of %d blocks", len(record.Blocks))
	}
	if done, err := w.commitWithData(record, frees); done {
		return err
	}
	// File contents are durable before the commit block, so that no committed extent shows stale blocks.
	contents := make(chan error, 1)
	go func() { contents <- w.data.WritebackForCommit() }()
	if err := cmp.Or(w.journal.Log(w.dataJournal.revoke(record)), <-contents); err != nil {
		return err
	}
	return w.journal.Commit()
}

// publishSuper writes the superblock among committed blocks to its place at once, for programs that do not read the journal.
func (w *logWriter) publishSuper(committed []disk.Block) error {
	super := committed[slices.IndexFunc(committed, func(b disk.Block) bool { return b.Number == w.geo.SuperBlock() })]
	return cmp.Or(w.disk.Write(super.Data, super.Number), w.disk.Flush())
}

// flushContents makes file contents durable without a commit. Unlike the other methods, it may run at any time.
func (w *logWriter) flushContents() error {
	if err := w.data.Writeback(); err != nil {
		return err
	}
	return w.disk.Flush()
}

// restartJournal makes the whole journal available for new transactions.
func (w *logWriter) restartJournal() error {
	if !w.flagged {
		if err := w.storeRecoveryFlag(true); err != nil {
			return err
		}
	}
	if err := w.checkpoint(); err != nil {
		return err
	}
	w.dataJournal.on = w.dataJournal.mayLog()
	return w.journal.Restart(w.geo, w.dataJournal.on)
}

// checkpoint makes the logged blocks durable in their places.
func (w *logWriter) checkpoint() error {
	if err := cmp.Or(w.data.WritebackForCommit(), w.disk.WriteAll(w.cache.Logged())); err != nil {
		return err
	}
	w.dataJournal.logged = nil
	w.mu.Lock()
	w.cache.ClearLogged()
	w.mu.Unlock()
	return w.disk.Flush()
}

// emptyJournal leaves a volume that needs no replay.
func (w *logWriter) emptyJournal() error {
	if err := w.checkpoint(); err != nil {
		return err
	}
	if err := w.journal.Stop(); err != nil {
		return err
	}
	return w.storeRecoveryFlag(false)
}

// storeRecoveryFlag changes the flag needs_recovery in place, since that change cannot go through the journal.
func (w *logWriter) storeRecoveryFlag(set bool) error {
	block := make([]byte, w.geo.BlockSize)
	if err := w.disk.Read(block, w.geo.SuperBlock()); err != nil {
		return err
	}
	w.geo.SuperIn(block).SetRecoveryFlag(set)
	if err := w.disk.Write(block, w.geo.SuperBlock()); err != nil {
		return err
	}
	w.flagged = set
	return w.disk.Flush()
}
