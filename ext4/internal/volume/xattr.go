package volume

import (
	"bytes"
	"io/fs"
	"slices"
	"syscall"

	"github.com/duet/duet/ext4/internal/acl"
	"github.com/duet/duet/ext4/internal/layout"
)

// xattrBlock loads an inode's block of extended attributes. It returns nil if there is none.
func (v *Volume) xattrBlock(in inode) (*buffer, error) {
	block := v.geo.XattrBlock(in.Inode)
	if block == 0 {
		return nil, nil
	}
	if err := v.ownable(in, oneBlock(block)); err != nil {
		return nil, err
	}
	return v.buffer(block, role{use: xattrUse, sum: v.geo.Sum}, func(data []byte) error {
		return layout.XattrBlock(data).Check(block, v.geo.Sum)
	})
}

// xattrs returns copies of all an inode's extended attributes.
func (v *Volume) xattrs(in inode) ([]layout.Xattr, error) {
	b, err := v.xattrBlock(in)
	if err != nil {
		return nil, err
	}
	list, err := in.Xattrs()
	if err == nil && b != nil {
		list, err = layout.XattrBlock(b.data).AppendTo(list)
	}
	if err != nil {
		return nil, v.damaged("inode %d: %v", in.ino, err)
	}
	if v.geo.Incompat&layout.EAInode == 0 && slices.ContainsFunc(list, func(x layout.Xattr) bool { return x.External }) {
		return nil, v.damaged("inode %d has an extended attribute in another inode", in.ino)
	}
	return list, nil
}

func xattrNamed(name layout.XattrName) func(layout.Xattr) bool {
	return func(x layout.Xattr) bool { return x.Name == name }
}

// setXattrs replaces all an inode's extended attributes. It never changes a block that other inodes share.
func (v *Volume) setXattrs(in inode, list []layout.Xattr) error {
	b, err := v.xattrBlock(in)
	if err != nil {
		return err
	}
	v.editInode(in)
	rest := in.SetXattrs(list)
	if b != nil {
		old, _ := layout.XattrBlock(b.data).AppendTo(nil)
		if len(rest) > 0 && slices.EqualFunc(old, rest, func(a, b layout.Xattr) bool { return a.Name == b.Name && bytes.Equal(a.Value, b.Value) }) {
			return nil
		}
	}
	if b == nil || len(rest) == 0 || layout.XattrBlock(b.data).Users() > 1 {
		if err := v.releaseXattrBlock(in); err != nil || len(rest) == 0 {
			return err
		}
		if b, err = v.newBlock(in, xattrUse, 0, 0); err != nil {
			return err
		}
		b.role = role{use: xattrUse, sum: v.geo.Sum}
		in.SetXattrBlock(b.block)
	}
	v.edit(b)
	if !layout.XattrBlock(b.data).Reset(rest) {
		return syscall.ENOSPC
	}
	return nil
}

// releaseXattrBlock takes an inode's block of extended attributes from it, and frees the block with its last user.
func (v *Volume) releaseXattrBlock(in inode) error {
	b, err := v.xattrBlock(in)
	if b == nil {
		return err
	}
	v.editInode(in)
	in.SetXattrBlock(0)
	xattrs := layout.XattrBlock(b.data)
	if xattrs.Users() == 1 {
		return v.freeBlocks(in, oneBlock(b.block), true)
	}
	v.edit(b)
	xattrs.SetUsers(xattrs.Users() - 1)
	v.geo.AddBlocks(in.Inode, -1)
	return nil
}

// acl returns an inode's access or default list.
func (v *Volume) acl(in inode, name layout.XattrName) (acl.List, error) {
	list, err := v.xattrs(in)
	i := slices.IndexFunc(list, xattrNamed(name))
	switch {
	case i < 0:
		return "", err
	case list[i].External: // such a volume is read-only, and the list has hundreds of entries
		return acl.OwnerOnly, nil
	}
	parsed, err := acl.Parse(list[i].Value)
	if err != nil {
		return "", v.damaged("inode %d: %v", in.ino, err)
	}
	return parsed, nil
}

// chmod sets an inode's permissions, and the entries of its access control list that they stand for.
func (v *Volume) chmod(in inode, mode fs.FileMode) error {
	v.editInode(in)
	in.SetPermissions(mode)
	access, err := v.acl(in, layout.AccessACL)
	if access == "" {
		return err
	}
	list, err := v.xattrs(in)
	if err != nil {
		return err
	}
	if access = access.Chmod(mode); access == "" {
		return v.setXattrs(in, slices.DeleteFunc(list, xattrNamed(layout.AccessACL)))
	}
	list[slices.IndexFunc(list, xattrNamed(layout.AccessACL))].Value = []byte(access)
	return v.setXattrs(in, list)
}

// inheritAccess gives a new inode its permissions and access control lists, as acl(5) describes.
func (v *Volume) inheritAccess(in, dir inode, mode, umask fs.FileMode) error {
	if in.Kind() == layout.Symlink {
		in.SetPermissions(fs.ModePerm)
		return nil
	}
	defaults, err := v.acl(dir, layout.DefaultACL)
	if defaults == "" {
		in.SetPermissions(mode &^ umask.Perm())
		return err
	}
	access, mode := defaults.Inherit(mode)
	in.SetPermissions(mode)
	var list []layout.Xattr
	if access != "" {
		list = append(list, layout.Xattr{Name: layout.AccessACL, Value: []byte(access)})
	}
	if in.isDirectory() {
		list = append(list, layout.Xattr{Name: layout.DefaultACL, Value: []byte(defaults)})
	}
	return v.setXattrs(in, list)
}

// dropCapabilities takes away a program's privileges (capabilities(7)), as
// Linux does when the file's contents or owner change.
func (v *Volume) dropCapabilities(in inode) error {
	list, err := v.xattrs(in)
	if !slices.ContainsFunc(list, xattrNamed(layout.Capabilities)) {
		return err
	}
	return v.setXattrs(in, slices.DeleteFunc(list, xattrNamed(layout.Capabilities)))
}

// CopyAccess gives a file the owner, group, permissions and extended attributes
// of another of the same type. It leaves out the attributes that vouch for the other's contents.
func (v *Volume) CopyAccess(to, from Node) error {
	if err := v.enter(); err != nil {
		return err
	}
	defer v.leave()
	return v.update(func() error {
		source, err := v.node(from)
		if err != nil {
			return err
		}
		in, err := v.node(to)
		switch {
		case err != nil:
			return err
		case in.Kind() != source.Kind():
			return syscall.EINVAL
		case in.frozen():
			return syscall.EPERM
		}
		list, err := v.xattrs(source)
		if err != nil {
			return err
		}
		v.touch(in, layout.Ctime)
		in.SetUID(source.UID())
		in.SetGID(source.GID())
		in.SetPermissions(source.Mode())
		return v.setXattrs(in, slices.DeleteFunc(list, func(x layout.Xattr) bool {
			return x.Name == layout.Capabilities || x.Name == layout.IMA || x.Name == layout.EVM
		}))
	})
}
