package ext4

import "github.com/duet/duet/ext4/internal/volume"

// GetXattr returns the value of one of the named file's extended attributes, such as
// "user.origin". It gives ENODATA if the file does not have that one. See xattr(7).
func (fsys *FS) GetXattr(name, attribute string) (value []byte, err error) {
	err = fsys.onFile("getxattr", name, follow, func(attr volume.Attr) (err error) {
		value, err = fsys.volume.GetXattr(attr.Node, attribute)
		return err
	})
	return value, err
}

// ListXattr returns the names of the named file's extended attributes.
func (fsys *FS) ListXattr(name string) (attributes []string, err error) {
	err = fsys.onFile("listxattr", name, follow, func(attr volume.Attr) (err error) {
		attributes, err = fsys.volume.ListXattr(attr.Node)
		return err
	})
	return attributes, err
}

// SetXattr adds or replaces an extended attribute. It gives ENOSPC unless all of the file's fit in its inode and one block.
func (fsys *FS) SetXattr(name, attribute string, value []byte) error {
	return fsys.onFile("setxattr", name, follow, func(attr volume.Attr) error { return fsys.volume.SetXattr(attr.Node, attribute, value, 0) })
}

// RemoveXattr removes an extended attribute, or gives ENODATA.
func (fsys *FS) RemoveXattr(name, attribute string) error {
	return fsys.onFile("removexattr", name, follow, func(attr volume.Attr) error { return fsys.volume.RemoveXattr(attr.Node, attribute) })
}

// GetXattr is [FS.GetXattr] for an open file.
func (f *File) GetXattr(attribute string) (value []byte, err error) {
	err = f.use("getxattr", func() (err error) {
		value, err = f.fsys.volume.GetXattr(f.node, attribute)
		return err
	})
	return value, err
}

// ListXattr is [FS.ListXattr] for an open file.
func (f *File) ListXattr() (attributes []string, err error) {
	err = f.use("listxattr", func() (err error) {
		attributes, err = f.fsys.volume.ListXattr(f.node)
		return err
	})
	return attributes, err
}

// SetXattr is [FS.SetXattr] for an open file.
func (f *File) SetXattr(attribute string, value []byte) error {
	return f.use("setxattr", func() error { return f.fsys.volume.SetXattr(f.node, attribute, value, 0) })
}

// RemoveXattr is [FS.RemoveXattr] for an open file.
func (f *File) RemoveXattr(attribute string) error {
	return f.use("removexattr", func() error { return f.fsys.volume.RemoveXattr(f.node, attribute) })
}
