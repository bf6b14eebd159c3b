package xattr

import (
	"io/fs"
	"slices"

	"github.com/duet/duet/ext4/internal/acl"
	"github.com/duet/duet/ext4/internal/inode"
	"github.com/duet/duet/ext4/internal/layout"
)

// ACL returns an inode's access or default list.
func (s *Store) ACL(in inode.Inode, name layout.XattrName) (acl.List, error) {
	list, err := s.list(in)
	i := slices.IndexFunc(list, xattrNamed(name))
	switch {
	case i < 0:
		return "", err
	case list[i].External: // such a volume is read-only, and the list has hundreds of entries
		return acl.OwnerOnly, nil
	}
	parsed, err := acl.Parse(list[i].Value)
	if err != nil {
		return "", s.disk.Damaged("inode %d: %v", in.Ino, err)
	}
	return parsed, nil
}

// Chmod sets an inode's permissions, and the entries of its access control list that they stand for.
func (s *Store) Chmod(in inode.Inode, mode fs.FileMode) error {
	s.inodes.Edit(in)
	in.SetPermissions(mode)
	access, err := s.ACL(in, layout.AccessACL)
	if access == "" {
		return err
	}
	list, err := s.list(in)
	if err != nil {
		return err
	}
	if access = access.Chmod(mode); access == "" {
		return s.replace(in, slices.DeleteFunc(list, xattrNamed(layout.AccessACL)))
	}
	list[slices.IndexFunc(list, xattrNamed(layout.AccessACL))].Value = []byte(access)
	return s.replace(in, list)
}

// Inherit gives a new inode its permissions and access control lists, as acl(5) describes.
func (s *Store) Inherit(in, dir inode.Inode, mode, umask fs.FileMode) error {
	if in.Kind() == layout.Symlink {
		in.SetPermissions(fs.ModePerm)
		return nil
	}
	defaults, err := s.ACL(dir, layout.DefaultACL)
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
	if in.IsDirectory() {
		list = append(list, layout.Xattr{Name: layout.DefaultACL, Value: []byte(defaults)})
	}
	return s.replace(in, list)
}

// DropCapabilities takes away a program's privileges (capabilities(7)), as
// Linux does when the file's contents or owner change.
func (s *Store) DropCapabilities(in inode.Inode) error {
	_, err := s.drop(in, layout.Capabilities)
	return err
}

// Copy replaces an inode's extended attributes with another's, except for those
// that grant privileges to the other's contents or are signatures of them.
func (s *Store) Copy(to, from inode.Inode) error {
	list, err := s.list(from)
	if err != nil {
		return err
	}
	return s.replace(to, slices.DeleteFunc(list, func(x layout.Xattr) bool {
		return x.Name == layout.Capabilities || x.Name == layout.IMA || x.Name == layout.EVM
	}))
}
