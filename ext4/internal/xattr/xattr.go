package xattr

import (
	"bytes"
	"slices"
	"syscall"

	"github.com/duet/duet/ext4/internal/disk"
	"github.com/duet/duet/ext4/internal/inode"
	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/ext4/internal/metacache"
)

// A Store gives access to the extended attributes of any inode of a volume.
type Store struct {
	geo    *layout.Geometry
	disk   *disk.Disk
	cache  *metacache.Cache
	inodes *inode.Table
}

// New returns a volume's store.
func New(geo *layout.Geometry, d *disk.Disk, cache *metacache.Cache, inodes *inode.Table) *Store {
	return &Store{geo, d, cache, inodes}
}

// block loads an inode's block of extended attributes. It returns nil if there is none.
func (s *Store) block(in inode.Inode) (*metacache.Buffer, error) {
	block := s.geo.XattrBlock(in.Inode)
	if block == 0 {
		return nil, nil
	}
	if err := s.inodes.CheckBlocks(in, layout.OneBlock(block)); err != nil {
		return nil, err
	}
	return s.cache.Get(block, metacache.Role{Use: metacache.XattrUse, Sum: s.geo.Sum}, func(data []byte) error {
		return layout.XattrBlock(data).Check(block, s.geo.Sum)
	})
}

// list returns copies of all an inode's extended attributes.
func (s *Store) list(in inode.Inode) ([]layout.Xattr, error) {
	b, err := s.block(in)
	if err != nil {
		return nil, err
	}
	list, err := in.Xattrs()
	if err == nil && b != nil {
		list, err = layout.XattrBlock(b.Data).AppendTo(list)
	}
	if err != nil {
		return nil, s.disk.Damaged("inode %d: %v", in.Ino, err)
	}
	if s.geo.Incompat&layout.EAInode == 0 && slices.ContainsFunc(list, func(x layout.Xattr) bool { return x.External }) {
		return nil, s.disk.Damaged("inode %d has an extended attribute in another inode", in.Ino)
	}
	return list, nil
}

func xattrNamed(name layout.XattrName) func(layout.Xattr) bool {
	return func(x layout.Xattr) bool { return x.Name == name }
}

// replace replaces all an inode's extended attributes. It never changes a block that other inodes share.
func (s *Store) replace(in inode.Inode, list []layout.Xattr) error {
	b, err := s.block(in)
	if err != nil {
		return err
	}
	s.inodes.Edit(in)
	rest := in.SetXattrs(list)
	if b != nil {
		old, _ := layout.XattrBlock(b.Data).AppendTo(nil)
		if len(rest) > 0 && slices.EqualFunc(old, rest, func(a, b layout.Xattr) bool { return a.Name == b.Name && bytes.Equal(a.Value, b.Value) }) {
			return nil
		}
	}
	if b == nil || len(rest) == 0 || layout.XattrBlock(b.Data).Users() > 1 {
		if err := s.ReleaseBlock(in); err != nil || len(rest) == 0 {
			return err
		}
		if b, err = s.inodes.NewBlock(in, metacache.XattrUse, 0, 0); err != nil {
			return err
		}
		b.Role = metacache.Role{Use: metacache.XattrUse, Sum: s.geo.Sum}
		in.SetXattrBlock(b.Block)
	}
	s.cache.Edit(b)
	if !layout.XattrBlock(b.Data).Reset(rest) {
		return syscall.ENOSPC
	}
	return nil
}

// ReleaseBlock takes an inode's block of extended attributes from it, and frees the block with its last user.
func (s *Store) ReleaseBlock(in inode.Inode) error {
	b, err := s.block(in)
	if b == nil {
		return err
	}
	s.inodes.Edit(in)
	in.SetXattrBlock(0)
	xattrs := layout.XattrBlock(b.Data)
	if xattrs.Users() == 1 {
		return s.inodes.FreeBlocks(in, layout.OneBlock(b.Block), true)
	}
	s.cache.Edit(b)
	xattrs.SetUsers(xattrs.Users() - 1)
	s.geo.AddBlocks(in.Inode, -1)
	return nil
}
