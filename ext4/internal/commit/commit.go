package commit

import (
	"sync"

	"github.com/duet/duet/ext4/internal/alloc"
	"github.com/duet/duet/ext4/internal/datacache"
	"github.com/duet/duet/ext4/internal/disk"
	"github.com/duet/duet/ext4/internal/jbd2"
	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/ext4/internal/metacache"
)

// A Committer writes the transactions of one volume. It has no goroutine: a caller that needs a commit makes it.
type Committer struct {
	mu    *sync.Mutex // the volume's lock
	geo   *layout.Geometry
	disk  *disk.Disk
	cache *metacache.Cache
	alloc *alloc.Allocator

	// writing says that a goroutine is using the writer, without the lock. The condition idle signals its end.
	writing bool
	idle    sync.Cond
	writer  logWriter
	// mayLogData says that, while writing is set, the journal may hold file contents.
	mayLogData bool
	// committed is the ID of the last durable transaction.
	committed uint64
}

// New returns a committer for the volume that mu guards.
func New(mu *sync.Mutex, geo *layout.Geometry, d *disk.Disk, journal *jbd2.Journal,
	cache *metacache.Cache, data *datacache.Cache, a *alloc.Allocator,
) *Committer {
	c := &Committer{
		mu: mu, geo: geo, disk: d, cache: cache, alloc: a,
		writer: logWriter{mu: mu, geo: geo, disk: d, journal: journal, cache: cache, data: data},
	}
	c.idle.L = mu
	return c
}

// CommitUnlocking returns once the running transaction is durable.
func (c *Committer) CommitUnlocking() error { return c.awaitUnlocking(c.cache.Running().ID()) }

// awaitUnlocking returns once a transaction is durable. A caller that finds no
// commit under way makes one, which also serves all who have come meanwhile.
func (c *Committer) awaitUnlocking(id uint64) error {
	for c.committed < id {
		switch {
		case c.disk.Fault() != nil:
			return c.disk.Fault()
		case c.writing:
			c.idle.Wait()
		case c.cache.Running().Empty():
			return nil
		default:
			c.commitRunningUnlocking()
		}
	}
	return nil
}

// commitRunningUnlocking leaves a failure in the disk's Fault. The transaction
// then stays in the cache as the committing one, so that reads still see it.
func (c *Committer) commitRunningUnlocking() {
	if c.committed == 0 {
		_ = c.cache.Step(func() error {
			c.cache.EditSuper().SetMounted(c.cache.Now())
			return nil
		})
	}
	t := c.cache.Running()
	var record jbd2.Transaction
	record.Blocks, record.Revoked = c.cache.BeginCommit()
	err := c.writeUnlocking(c.writer.dataJournal.mayLog(), func() error {
		if err := c.writer.commit(record, len(t.Freed()) > 0); err != nil || t.ID() > 1 {
			return err
		}
		return c.writer.publishSuper(record.Blocks)
	})
	if err != nil {
		return
	}
	c.cache.EndCommit()
	for _, r := range t.Freed() {
		c.disk.Freed(r)
		c.alloc.Unbusy(r)
	}
	c.committed = t.ID()
}

// writeUnlocking gives write the sole use of the writer, which must be idle. A failure stops all writing.
func (c *Committer) writeUnlocking(mayLogData bool, write func() error) error {
	c.writing, c.mayLogData = true, mayLogData
	err := c.runUnlocking(write)
	c.writing = false
	c.idle.Broadcast()
	if err != nil {
		return c.disk.Stop(err)
	}
	return nil
}

func (c *Committer) runUnlocking(f func() error) error {
	c.mu.Unlock()
	defer c.mu.Lock()
	return f()
}

// EmptyJournalUnlocking puts all committed blocks in their places and marks the
// volume as clean. Then it calls done, even after a failure, before another commit can begin.
func (c *Committer) EmptyJournalUnlocking(done func()) error {
	for c.writing {
		c.idle.Wait()
	}
	return c.writeUnlocking(true, func() error {
		defer done()
		if err := c.disk.Fault(); err != nil || !c.writer.flagged {
			return err
		}
		return c.writer.emptyJournal()
	})
}

// CloseUnlocking commits everything, and leaves the volume as Linux does when it unmounts one.
func (c *Committer) CloseUnlocking() error {
	if err := c.SyncUnlocking(); err != nil || c.committed == 0 && !c.writer.flagged {
		return err
	}
	_ = c.cache.Step(func() error {
		free := c.alloc.Free()
		c.cache.EditSuper().SetSummary(uint64(free.Blocks), uint32(free.Inodes), c.cache.Now())
		return nil
	})
	if err := c.CommitUnlocking(); err != nil {
		return err
	}
	return c.EmptyJournalUnlocking(func() {})
}
