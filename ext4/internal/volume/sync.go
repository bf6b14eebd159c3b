package volume

// Sync makes durable every call that has returned.
func (v *Volume) Sync() error {
	if err := v.enter(); err != nil {
		return err
	}
	defer v.leave()
	return v.syncAll()
}

// SyncNode is fsync(2). It also makes durable the names that were made or removed for the file.
func (v *Volume) SyncNode(n Node) error { return v.syncNode(n, onlyTimes) }

// SyncData is fdatasync(2): SyncNode but for times. After overwrites alone it
// costs the data's write and one flush.
func (v *Volume) SyncData(n Node) error { return v.syncNode(n, beyondTimes) }

func (v *Volume) syncNode(n Node, least depth) error {
	if err := v.enter(); err != nil {
		return err
	}
	defer v.leave()
	if _, err := v.node(n); err != nil || v.readOnly != nil {
		return err
	}
	// Every write changes its inode, and a commit covers all contents written before it.
	changed := v.running.inodes[n.Ino]
	switch {
	case changed == 0 && v.committing != nil && v.committing.inodes[n.Ino] != 0:
		return v.commit(v.committing.id)
	case changed == 0:
		return v.unchanged()
	case changed >= least || v.replayMayUndo(n.Ino):
		return v.commit(v.running.id)
	}
	return v.unlocked(v.flushContents)
}

// replayMayUndo reports that flushing a file's contents in their places would not make them durable.
func (v *Volume) replayMayUndo(ino uint32) bool {
	if v.committing != nil {
		return v.committing.inodes[ino] == beyondTimes || v.committing.mayLogData
	}
	return len(v.loggedData) > 0
}

// syncAll waits.
func (v *Volume) syncAll() error {
	if v.readOnly != nil {
		return nil
	}
	if len(v.running.dirty) > 0 {
		return v.commit(v.running.id)
	}
	if err := v.commit(v.running.id - 1); err != nil {
		return err
	}
	return v.unchanged()
}

// unchanged is a sync with nothing of its own to write. Until the first commit,
// the device's cache may hold writes of a program that was killed. It waits.
func (v *Volume) unchanged() error {
	if v.committed == 0 {
		return v.unlocked(v.disk.Flush)
	}
	return v.disk.Fault()
}

func (v *Volume) flushContents() error {
	if err := v.data.Writeback(); err != nil {
		return err
	}
	return v.disk.Flush()
}
