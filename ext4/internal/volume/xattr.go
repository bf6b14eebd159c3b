package volume

import (
	"syscall"

	"github.com/duet/duet/ext4/internal/inode"
	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/ext4/internal/xattr"
)

// An XattrMode is a sum of the flags of setxattr(2), with Linux's values.
type XattrMode = xattr.Mode

// The flags of SetXattr.
const (
	XattrCreate  = xattr.Create
	XattrReplace = xattr.Replace
)

// GetXattr is getxattr(2). An access control list has the form that Linux gives it there.
func (v *Volume) GetXattr(n Node, name string) ([]byte, error) {
	if err := v.lockForCall(); err != nil {
		return nil, err
	}
	defer v.unlockAfterCall()
	in, err := v.load(n)
	if err != nil {
		return nil, err
	}
	return v.xattrs.Get(in, name)
}

// ListXattr is listxattr(2).
func (v *Volume) ListXattr(n Node) ([]string, error) {
	if err := v.lockForCall(); err != nil {
		return nil, err
	}
	defer v.unlockAfterCall()
	in, err := v.load(n)
	if err != nil {
		return nil, err
	}
	return v.xattrs.Names(in)
}

// SetXattr is setxattr(2).
func (v *Volume) SetXattr(n Node, name string, value []byte, mode XattrMode) error {
	return v.editXattrs(n, func(in inode.Inode) error { return v.xattrs.Set(in, name, value, mode) })
}

// RemoveXattr is removexattr(2).
func (v *Volume) RemoveXattr(n Node, name string) error {
	return v.editXattrs(n, func(in inode.Inode) error { return v.xattrs.Remove(in, name) })
}

func (v *Volume) editXattrs(n Node, edit func(inode.Inode) error) error {
	if err := v.lockForCall(); err != nil {
		return err
	}
	defer v.unlockAfterCall()
	return v.updateUnlocking(func() error {
		in, err := v.load(n)
		switch {
		case err != nil:
			return err
		case in.Protected():
			return syscall.EPERM
		case v.geo.Compat&layout.ExtAttr == 0:
			return syscall.EOPNOTSUPP
		}
		v.inodes.Touch(in, layout.Ctime)
		return edit(in)
	})
}
