package xattr

import (
	"errors"
	"slices"
	"strings"
	"syscall"

	"github.com/duet/duet/ext4/internal/acl"
	"github.com/duet/duet/ext4/internal/inode"
	"github.com/duet/duet/ext4/internal/layout"
)

// Linux's bounds, from xattr(7). All of a file's attributes must also fit in its inode and one block.
const (
	maxName  = 255
	maxValue = 64 << 10
)

// A Mode is a sum of the flags of setxattr(2).
type Mode uint32

const (
	// Create gives EEXIST if the attribute exists.
	Create Mode = 1 << iota
	// Replace gives ENODATA unless it exists.
	Replace
)

const userPrefix = 1

// prefixes has the starts of names, by the numbers that stand for them on the disk.
var prefixes = map[uint8]string{
	userPrefix: "user.", 2: "system.posix_acl_access", 3: "system.posix_acl_default", 4: "trusted.", 6: "security.",
}

func isACL(name layout.XattrName) bool { return name == layout.AccessACL || name == layout.DefaultACL }

// parseName gives refusal for a name that this kind of inode cannot have.
func parseName(in inode.Inode, text string, refusal syscall.Errno) (name layout.XattrName, err error) {
	if text == "" || len(text) > maxName {
		return name, syscall.ERANGE
	}
	for number, prefix := range prefixes {
		suffix, found := strings.CutPrefix(text, prefix)
		name = layout.XattrName{Prefix: number, Suffix: suffix}
		switch {
		case !found:
			continue
		case isACL(name) && in.Kind() != layout.Symlink:
		case !strings.HasSuffix(prefix, "."):
			err = syscall.EOPNOTSUPP
		case number == userPrefix && in.Kind() != layout.Regular && !in.IsDirectory():
			err = refusal
		case suffix == "" || strings.Contains(suffix, "\x00"):
			err = syscall.EINVAL
		}
		return name, err
	}
	return name, syscall.EOPNOTSUPP
}

// Names lists an inode's attributes, except those with a prefix that Linux does not show.
func (s *Store) Names(in inode.Inode) (names []string, err error) {
	list, err := s.list(in)
	for _, x := range list {
		if prefix, known := prefixes[x.Name.Prefix]; known {
			names = append(names, prefix+x.Name.Suffix)
		}
	}
	return names, err
}

// Get is getxattr(2).
func (s *Store) Get(in inode.Inode, text string) ([]byte, error) {
	name, err := parseName(in, text, syscall.ENODATA)
	if err != nil {
		return nil, err
	}
	list, err := s.list(in)
	i := slices.IndexFunc(list, xattrNamed(name))
	switch {
	case err != nil:
		return nil, err
	case i < 0:
		return nil, syscall.ENODATA
	case list[i].External:
		return nil, syscall.EOPNOTSUPP
	case !isACL(name):
		return list[i].Value, nil
	}
	entries, err := s.ACL(in, name)
	return entries.Export(), err
}

// Set is setxattr(2).
func (s *Store) Set(in inode.Inode, text string, value []byte, mode Mode) error {
	name, err := parseName(in, text, syscall.EPERM)
	switch {
	case mode&^(Create|Replace) != 0:
		return syscall.EINVAL
	case len(value) > maxValue && !errors.Is(err, syscall.ERANGE):
		return syscall.E2BIG
	case err != nil:
		return err
	case isACL(name):
		return s.setACL(in, name, value)
	}
	return s.put(in, layout.Xattr{Name: name, Value: value}, mode)
}

// Remove is removexattr(2).
func (s *Store) Remove(in inode.Inode, text string) error {
	name, err := parseName(in, text, syscall.EPERM)
	if err != nil {
		return err
	}
	found, err := s.drop(in, name)
	if err == nil && !found && !isACL(name) {
		err = syscall.ENODATA
	}
	return err
}

// setACL keeps the inode's mode in step with its access list, and stores no list that says only what the mode does.
func (s *Store) setACL(in inode.Inode, name layout.XattrName, value []byte) error {
	entries, err := acl.Import(value)
	switch {
	case err != nil:
		return syscall.EINVAL
	case entries == "":
	case name == layout.AccessACL:
		s.inodes.Edit(in)
		in.SetPermissions(in.Mode()&^in.Mode().Perm() | entries.Mode())
		entries = entries.Chmod(in.Mode())
	case !in.IsDirectory():
		return syscall.EACCES
	}
	if entries == "" {
		_, err := s.drop(in, name)
		return err
	}
	return s.put(in, layout.Xattr{Name: name, Value: []byte(entries)}, 0)
}

func (s *Store) put(in inode.Inode, x layout.Xattr, mode Mode) error {
	list, err := s.list(in)
	switch exists := slices.ContainsFunc(list, xattrNamed(x.Name)); {
	case err != nil:
		return err
	case exists && mode&Create != 0:
		return syscall.EEXIST
	case !exists && mode&Replace != 0:
		return syscall.ENODATA
	}
	return s.replace(in, append(slices.DeleteFunc(list, xattrNamed(x.Name)), x))
}

func (s *Store) drop(in inode.Inode, name layout.XattrName) (found bool, err error) {
	list, err := s.list(in)
	if !slices.ContainsFunc(list, xattrNamed(name)) {
		return false, err
	}
	return true, s.replace(in, slices.DeleteFunc(list, xattrNamed(name)))
}
