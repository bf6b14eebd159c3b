package volume

import (
	"bytes"
	"syscall"

	"github.com/duet/duet/ext4/internal/layout"
)

// storeTarget keeps a short target in the inode, and a long one in a journalled block.
func (v *Volume) storeTarget(in inode, target string) error {
	in.SetSize(int64(len(target)))
	if !hasMap(in) {
		copy(in.Map(), target)
		return nil
	}
	b, err := v.newBlock(in, targetUse, 0, 0)
	if err != nil {
		return err
	}
	copy(b.data, target)
	return v.addExtent(in, layout.Extent{Run: oneBlock(b.block)})
}

// Readlink gives a symbolic link's target, and EINVAL for any other file.
func (v *Volume) Readlink(n Node) (string, error) {
	if err := v.enter(); err != nil {
		return "", err
	}
	defer v.leave()
	in, err := v.node(n)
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
		return "", v.damaged("symbolic link %d has an impossible target", in.ino)
	}
	return string(stored[:in.Size()]), nil
}

func (v *Volume) targetBytes(in inode) ([]byte, error) {
	if !hasMap(in) {
		return in.Map(), nil
	}
	m, err := v.mapBlock(in, 0)
	if err != nil || !m.hasData() {
		return nil, err
	}
	b, err := v.buffer(m.Start, in.role(targetUse), nil)
	if err != nil {
		return nil, err
	}
	return b.data, nil
}
