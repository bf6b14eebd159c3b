//go:build linux && (amd64 || arm64)

package files

import (
	"io/fs"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/ext4/internal/directory"
	"github.com/duet/duet/ext4/internal/mounts"
	"github.com/duet/duet/ext4/internal/volume"
	"github.com/duet/duet/internal/system/hooked"
)

const (
	// pathFlags are those that count together with O_PATH.
	pathFlags = unix.O_PATH | unix.O_CLOEXEC | unix.O_DIRECTORY | unix.O_NOFOLLOW
	// openingFlags are not kept once the file is open.
	openingFlags = unix.O_CREAT | unix.O_EXCL | unix.O_NOCTTY | unix.O_TRUNC | unix.O_CLOEXEC
	exclusive    = unix.O_CREAT | unix.O_EXCL
)

func openat(c *hooked.Call) (int, error) {
	flags, mode := c.Int(2), uint32(c.Args[3])
	if secondPath.needsLink(c) {
		if fd, errno, done := mounts.OpenWithoutLinks(c.Int(0), c.Pointers[1], flags, mode); done {
			return fromKernel(fd, errno)
		}
	}
	if flags&unix.O_PATH != 0 {
		flags &= pathFlags
	}
	var to mounts.Target
	argument := secondPath
	argument.last = lastFor(flags)
	if err := argument.locate(c, &to); err != nil {
		return 0, err
	}
	if to.Dir.Mount == nil {
		return kernel(c)
	}
	if err := prepare(&to, flags, mode); err != nil {
		return 0, err
	}
	if err := to.Dir.Volume.Hold(to.Attr.Node); err != nil {
		return 0, err
	}
	f := &openFile{File: to.File(), isDir: to.Attr.Mode.IsDir()}
	f.flags.Store(int32(flags &^ openingFlags))
	return f.addDescriptor(flags&unix.O_CLOEXEC != 0)
}

func lastFor(flags int) mounts.Last {
	create, follow := flags&unix.O_CREAT != 0, flags&unix.O_NOFOLLOW == 0 && flags&exclusive != exclusive
	switch {
	case create && follow:
		return mounts.Create
	case create:
		return mounts.CreateNoFollow
	case follow:
		return mounts.Follow
	}
	return mounts.NoFollow
}

// prepare checks that the target can be opened, and makes or empties it if the flags say so.
func prepare(to *mounts.Target, flags int, mode uint32) (err error) {
	create, changes := flags&unix.O_CREAT != 0, flags&(unix.O_ACCMODE|unix.O_TRUNC) != 0
	switch kind := to.Attr.Mode.Type(); {
	case flags&unix.O_TMPFILE == unix.O_TMPFILE:
		return syscall.EOPNOTSUPP
	case create && flags&unix.O_DIRECTORY != 0:
		return syscall.EINVAL
	case create && to.Slash && !directory.IsDots(to.Name):
		return syscall.EISDIR
	case create && to.Err == syscall.ENOENT: //nolint:errorlint // never wrapped
		to.Attr, err = makeFile(to, volume.Template{Mode: fileMode(mode &^ unix.S_IFMT)})
		if err == syscall.EEXIST && flags&unix.O_EXCL == 0 { //nolint:errorlint // never wrapped
			return syscall.ESTALE // another goroutine came first, so look again
		}
		return err
	case to.Err != nil:
		return to.Err
	case flags&exclusive == exclusive:
		return syscall.EEXIST
	case kind == fs.ModeDir && (create || changes):
		return syscall.EISDIR
	case kind != fs.ModeDir && flags&unix.O_DIRECTORY != 0:
		return syscall.ENOTDIR
	case kind == fs.ModeDir || flags&unix.O_PATH != 0:
	case kind == fs.ModeSymlink:
		return syscall.ELOOP
	case kind != 0:
		return syscall.ENXIO
	case changes && to.Dir.Volume.ReadOnlyReason() != nil:
		return syscall.EROFS
	case flags&unix.O_TRUNC != 0:
		return truncate(to.File(), 0)
	}
	return nil
}
