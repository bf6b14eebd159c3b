package volume

import "github.com/duet/duet/ext4/internal/metacache"

// Sync makes durable every call that has returned.
func (v *Volume) Sync() error {
	if err := v.lockForCall(); err != nil {
		return err
	}
	defer v.unlockAfterCall()
	if v.readOnly != nil {
		return nil
	}
	return v.committer.SyncUnlocking()
}

// SyncNode is fsync(2). It also makes durable the names that were made or removed for the file.
func (v *Volume) SyncNode(n Node) error { return v.syncNode(n, metacache.OnlyTimes) }

// SyncData is fdatasync(2): SyncNode but for times. After overwrites alone it
// costs the data's write and one flush.
func (v *Volume) SyncData(n Node) error { return v.syncNode(n, metacache.BeyondTimes) }

func (v *Volume) syncNode(n Node, least metacache.InodeChange) error {
	if err := v.lockForCall(); err != nil {
		return err
	}
	defer v.unlockAfterCall()
	if _, err := v.load(n); err != nil || v.readOnly != nil {
		return err
	}
	return v.committer.SyncInodeUnlocking(n.Ino, least)
}
