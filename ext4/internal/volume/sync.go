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
	if v.running.inodes[n.Ino] >= least {
		return v.commit(v.running.id)
	}
	if v.committing != nil && v.committing.inodes[n.Ino] >= least {
		if err := v.commit(v.committing.id); err != nil {
			return err
		}
	}
	return v.unlocked(v.flushContents)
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
	if !v.data.Dirty() && v.committed == 0 { // nothing was ever written
		return v.disk.Fault()
	}
	return v.unlocked(v.flushContents)
}

func (v *Volume) flushContents() error {
	if err := v.data.Writeback(); err != nil {
		return err
	}
	return v.disk.Flush()
}
