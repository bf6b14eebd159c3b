//go:build linux && (amd64 || arm64)

package files

import (
	"cmp"
	"io/fs"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/ext4/internal/directory"
	"github.com/duet/duet/ext4/internal/mounts"
	"github.com/duet/duet/ext4/internal/volume"
	"github.com/duet/duet/internal/system/hooked"
)

func entryAt(index int) pathArgument { return pathArgument{index: index, at: true, last: mounts.Entry} }

// changeEntry serves the calls that add or remove one name.
func changeEntry(c *hooked.Call) error {
	argument := entryAt(1)
	if c.Trap == unix.SYS_SYMLINKAT {
		argument = entryAt(2)
	}
	var to mounts.Target
	if err := argument.locate(c, &to); err != nil {
		return err
	}
	if to.Dir.Mount == nil {
		if c.Trap == unix.SYS_UNLINKAT && c.Int(2) == unix.AT_REMOVEDIR && argument.isAboveMount(c) {
			return syscall.ENOTEMPTY // although the kernel may have nothing in it
		}
		_, err := kernel(c)
		return err
	}
	var template volume.Template
	switch mode := uint32(c.Args[2]); c.Trap {
	case unix.SYS_UNLINKAT:
		return unlink(&to, c.Int(2))
	case unix.SYS_MKDIRAT:
		template.Mode = fileMode(unix.S_IFDIR | mode&(unix.S_ISVTX|0o777))
	case unix.SYS_SYMLINKAT:
		template.Mode, template.Target = fs.ModeSymlink|fs.ModePerm, strings.Clone(borrowString(c.Pointers[0], unix.PathMax))
	case unix.SYS_MKNODAT:
		device := uint64(uint32(c.Args[3]))
		template = volume.Template{Mode: fileMode(mode), Major: unix.Major(device), Minor: unix.Minor(device)}
		if template.Mode.IsDir() {
			return syscall.EPERM
		}
	}
	if to.Slash && !template.Mode.IsDir() {
		return refuseSlash(&to)
	}
	_, err := makeFile(&to, template)
	return err
}

// makeFile gives the new file to the process's user.
func makeFile(at *mounts.Target, template volume.Template) (volume.Attr, error) {
	template.UID, template.GID = uint32(syscall.Geteuid()), uint32(syscall.Getegid())
	if template.Mode&fs.ModeSymlink == 0 {
		template.Umask = umask.get()
	}
	return at.Dir.Volume.Make(at.Dir.Node, at.Name, template)
}

// refuseSlash returns the error for a new name that a slash follows, and that is not to be a directory's.
func refuseSlash(at *mounts.Target) error {
	_, err := at.Dir.Volume.Lookup(at.Dir.Node, at.Name)
	return cmp.Or[error](err, syscall.EEXIST)
}

// needDirectory fails unless the entry is a directory.
func needDirectory(at *mounts.Target) error {
	attr, err := at.Dir.Volume.Lookup(at.Dir.Node, at.Name)
	if err == nil && !attr.Mode.IsDir() {
		return syscall.ENOTDIR
	}
	return err
}

func unlink(at *mounts.Target, flags int) error {
	switch {
	case flags&^unix.AT_REMOVEDIR != 0:
		return syscall.EINVAL
	case flags != 0 && at.MountPoint:
		return syscall.EBUSY
	case flags != 0:
		return at.Dir.Volume.Rmdir(at.Dir.Node, at.Name)
	case at.Slash:
		return cmp.Or[error](needDirectory(at), syscall.EISDIR)
	}
	return at.Dir.Volume.Unlink(at.Dir.Node, at.Name)
}

// linkOrRename serves the calls that take two paths.
func linkOrRename(c *hooked.Call) error {
	source, flags := entryAt(1), uint32(flagIf(c.Trap != unix.SYS_RENAMEAT, c.Args[4]))
	if c.Trap == unix.SYS_LINKAT {
		source = secondPath.withFlags(uintptr(flags) | flagIf(flags&unix.AT_SYMLINK_FOLLOW == 0, unix.AT_SYMLINK_NOFOLLOW))
	}
	var from, to mounts.Target
	if err := cmp.Or(source.locate(c, &from), entryAt(3).locate(c, &to)); err != nil {
		return err
	}
	switch {
	case from.Dir.Mount == nil && to.Dir.Mount == nil:
		// A mount is tied to its path, so this would move files into or out of the folder that it hides.
		if c.Trap != unix.SYS_LINKAT && (source.isAboveMount(c) || entryAt(3).isAboveMount(c)) {
			return syscall.EBUSY
		}
		_, err := kernel(c)
		return err
	case from.Dir.Mount != nil && from.Err != nil:
		return from.Err
	case c.Trap != unix.SYS_LINKAT && (from.MountPoint || to.MountPoint):
		return syscall.EBUSY
	case from.Dir.Mount != to.Dir.Mount:
		return syscall.EXDEV
	case c.Trap != unix.SYS_LINKAT:
		return rename(&from, &to, flags)
	case flags&^(unix.AT_SYMLINK_FOLLOW|unix.AT_EMPTY_PATH) != 0:
		return syscall.EINVAL
	case to.Slash:
		return refuseSlash(&to)
	}
	return to.Dir.Volume.Link(from.Attr.Node, to.Dir.Node, to.Name)
}

func rename(from, to *mounts.Target, flags uint32) error {
	if directory.IsDots(from.Name) || directory.IsDots(to.Name) {
		return syscall.EBUSY
	}
	if from.Slash || to.Slash && flags != unix.RENAME_EXCHANGE {
		if err := needDirectory(from); err != nil {
			return err
		}
	}
	return from.Dir.Volume.RenameAs(from.Dir.Node, from.Name, to.Dir.Node, to.Name, volume.RenameMode(flags))
}
