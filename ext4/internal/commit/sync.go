package commit

import "github.com/duet/duet/ext4/internal/metacache"

// SyncUnlocking makes every change so far durable.
func (c *Committer) SyncUnlocking() error {
	running := c.cache.Running()
	if !running.Empty() {
		return c.awaitUnlocking(running.ID())
	}
	if err := c.awaitUnlocking(running.ID() - 1); err != nil {
		return err
	}
	return c.syncNothingUnlocking()
}

// SyncInodeUnlocking makes a file's contents durable, and its inode if that has changed by at least so much.
func (c *Committer) SyncInodeUnlocking(ino uint32, least metacache.InodeChange) error {
	// Every write changes its inode, and a commit covers all contents written before it.
	changed, committing := c.cache.Running().Changed(ino), c.cache.Committing()
	switch {
	case changed == 0 && committing != nil && committing.Changed(ino) != 0:
		return c.awaitUnlocking(committing.ID())
	case changed == 0:
		return c.syncNothingUnlocking()
	case changed >= least || c.replayMayUndo(ino):
		return c.CommitUnlocking()
	}
	return c.runUnlocking(c.writer.flushContents)
}

// replayMayUndo reports that flushing a file's contents in their places would not make them durable.
func (c *Committer) replayMayUndo(ino uint32) bool {
	if !c.writing {
		return len(c.writer.dataJournal.logged) > 0
	}
	committing := c.cache.Committing()
	return c.mayLogData || committing != nil && committing.Changed(ino) == metacache.BeyondTimes
}

// syncNothingUnlocking is a sync that has nothing of its own to write. Before
// the first commit it still flushes, because the device's cache may hold the writes of a program that was killed.
func (c *Committer) syncNothingUnlocking() error {
	if c.committed == 0 {
		return c.runUnlocking(c.disk.Flush)
	}
	return c.disk.Fault()
}
