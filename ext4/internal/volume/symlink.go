package volume

import (
	"bytes"
	"syscall"

	"github.com/duet/duet/ext4/internal/extent"
	"github.com/duet/duet/ext4/internal/inode"
	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/ext4/internal/metacache"
)

// storeTarget keeps a short target in the inode, and a long one in a journalled block.
func (v *Volume) storeTarget(in inode.Inode, target string) error {
	in.SetSize(int64(len(target)))
	if !extent.HasMap(in) {
		copy(in.Map(), target)
		return nil
	}
	b, err := v.inodes.NewBlock(in, metacache.TargetUse, 0, 0)
	if err != nil {
		return err
	}
	copy(b.Data, target)
	return v.extents.Add(in, layout.Extent{Run: layout.OneBlock(b.Block)})
}

// Readlink gives a symbolic link's target, and EINVAL for any other file.
func (v *Volume) Readlink(n Node) (string, error) {
	if target := v.warm.Target(n); target != "" {
		return target, nil
	}
	if err := v.lockForCall(); err != nil {
		return "", err
	}
	defer v.unlockAfterCall()
	in, err := v.load(n)
	if err != nil {
		return "", err
	}
	if in.Kind() != layout.Symlink {
		return "", syscall.EINVAL
	}
	stored, err := v.targetBytes(in)
	if err != nil {
		return "", err
	}
	if size := in.Size(); size == 0 || size >= int64(len(stored)) || bytes.IndexByte(stored[:size], 0) >= 0 {
		return "", v.disk.Damaged("symbolic link %d has an impossible target", in.Ino)
	}
	target := string(stored[:in.Size()])
	v.warm.StoreTarget(n, target)
	return target, nil
}

func (v *Volume) targetBytes(in inode.Inode) ([]byte, error) {
	if !extent.HasMap(in) {
		return in.Map(), nil
	}
	m, err := v.extents.Map(in, 0)
	if err != nil || !m.HasData() {
		return nil, err
	}
	b, err := v.cache.Get(m.Start, in.Role(metacache.TargetUse), nil)
	if err != nil {
		return nil, err
	}
	return b.Data, nil
}
