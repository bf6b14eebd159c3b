package volume

import (
	"io/fs"
	"syscall"
	"time"

	"github.com/duet/duet/ext4/internal/acl"
	"github.com/duet/duet/ext4/internal/inode"
	"github.com/duet/duet/ext4/internal/layout"
)

// Attr is what stat(2) says of a file.
type Attr struct {
	Node            Node
	Mode            fs.FileMode
	Links, UID, GID uint32
	// Allocated is in bytes.
	Size, Allocated     int64
	Major, Minor        uint32
	Atime, Mtime, Ctime time.Time
	// ACL is the file's access control list, if it has one.
	ACL acl.List
}

// Permits reports whether Linux would let a user other than root access the
// file. The argument want is a sum of 4 to read, 2 to write and 1 to execute.
func (a *Attr) Permits(uid uint32, inGroup func(gid uint32) bool, want fs.FileMode) bool {
	granted := a.Mode
	switch {
	case uid == a.UID:
		granted >>= 6
	case a.ACL != "" && a.Mode&0o070 != 0: // Linux ignores a list whose mask is empty
		return a.ACL.Permits(uid, a.GID, inGroup, want)
	case inGroup(a.GID):
		granted >>= 3
	}
	return granted&want == want
}

// A Change sets the attributes that are not nil. Of Mode only the permissions
// and the set-id and sticky bits count.
type Change struct {
	Mode         *fs.FileMode
	UID, GID     *uint32
	Size         *int64
	Atime, Mtime *time.Time
}

func (v *Volume) attr(in inode.Inode) (Attr, error) {
	a := Attr{
		Node: in.Node(), Mode: in.Mode(), Links: in.Links(), UID: in.UID(), GID: in.GID(),
		Size: in.Size(), Allocated: v.geo.Allocated(in.Inode),
		Atime: in.Time(layout.Atime), Mtime: in.Time(layout.Mtime), Ctime: in.Time(layout.Ctime),
	}
	if a.Mode&fs.ModeDevice != 0 {
		a.Major, a.Minor = in.Device()
	}
	var err error
	a.ACL, err = v.xattrs.ACL(in, layout.AccessACL)
	return a, err
}

// Stat gives a file's attributes.
func (v *Volume) Stat(n Node) (a Attr, err error) {
	if v.warm.stat(n, &a) {
		return a, nil
	}
	if err := v.lockForCall(); err != nil {
		return Attr{}, err
	}
	defer v.unlockAfterCall()
	in, err := v.load(n)
	if err != nil {
		return Attr{}, err
	}
	return v.attrAndRemember(in)
}

func (v *Volume) stat(n Node) (Attr, error) {
	in, err := v.load(n)
	if err != nil {
		return Attr{}, err
	}
	return v.attr(in)
}

// Change sets attributes, all or none, and returns the result. It leaves the
// set-id bits alone unless told otherwise.
func (v *Volume) Change(n Node, c Change) (Attr, error) {
	if err := v.lockForCall(); err != nil {
		return Attr{}, err
	}
	defer v.unlockAfterCall()
	if c.Size != nil {
		return v.resizeUnlocking(n, c)
	}
	err := v.updateUnlocking(func() error {
		in, err := v.load(n)
		if err != nil {
			return err
		}
		return v.apply(in, c)
	})
	if err != nil {
		return Attr{}, err
	}
	return v.stat(n)
}

// apply sets an inode's attributes. A new size frees no blocks.
func (v *Volume) apply(in inode.Inode, c Change) error {
	if in.Protected() {
		return syscall.EPERM
	}
	v.inodes.Touch(in, layout.Ctime)
	if c.Mode != nil {
		if err := v.xattrs.Chmod(in, *c.Mode); err != nil {
			return err
		}
	}
	if !in.IsDirectory() && (c.UID != nil || c.GID != nil || c.Size != nil) {
		if err := v.xattrs.DropCapabilities(in); err != nil {
			return err
		}
	}
	if c.UID != nil {
		in.SetUID(*c.UID)
	}
	if c.GID != nil {
		in.SetGID(*c.GID)
	}
	if c.Size != nil {
		in.SetSize(*c.Size)
		in.SetTime(layout.Mtime, v.cache.Now())
	}
	if c.Atime != nil {
		in.SetTime(layout.Atime, *c.Atime)
	}
	if c.Mtime != nil {
		in.SetTime(layout.Mtime, *c.Mtime)
	}
	return nil
}

// CopyAccess gives a file the owner, group, permissions and extended attributes
// of another of the same type, except for its capabilities and signatures.
func (v *Volume) CopyAccess(to, from Node) error {
	if err := v.lockForCall(); err != nil {
		return err
	}
	defer v.unlockAfterCall()
	return v.updateUnlocking(func() error {
		source, err := v.load(from)
		if err != nil {
			return err
		}
		in, err := v.load(to)
		switch {
		case err != nil:
			return err
		case in.Kind() != source.Kind():
			return syscall.EINVAL
		case in.Protected():
			return syscall.EPERM
		}
		v.inodes.Touch(in, layout.Ctime)
		in.SetUID(source.UID())
		in.SetGID(source.GID())
		in.SetPermissions(source.Mode())
		return v.xattrs.Copy(in, source)
	})
}
