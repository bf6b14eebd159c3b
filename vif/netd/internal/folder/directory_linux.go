package folder

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"syscall"

	"github.com/duet/duet/internal/system/rundir"
)

// permissions say who may use a file. Whatever is put back gets those that it last
// had, because an operator may have narrowed them to decide who can reach netd.
type permissions struct {
	mode     fs.FileMode
	uid, gid int
}

func permissionsOf(info fs.FileInfo) permissions {
	stat := info.Sys().(*syscall.Stat_t)
	return permissions{info.Mode() & (fs.ModePerm | fs.ModeSticky | fs.ModeSetgid), int(stat.Uid), int(stat.Gid)}
}

func (p permissions) apply(path string) error {
	if err := os.Chown(path, p.uid, p.gid); err != nil {
		return err
	}
	return os.Chmod(path, p.mode)
}

// A directory is the record from which one is made again.
type directory struct {
	path string
	permissions
	linkOwner int // It differs from uid only if the path is a symbolic link.
}

func inspectDirectory(path string) (directory, error) {
	link, err := os.Lstat(path)
	target := link
	if err == nil && !link.IsDir() {
		target, err = os.Stat(path)
	}
	if err != nil {
		return directory{}, err
	}
	if !target.IsDir() {
		return directory{}, &fs.PathError{Op: "open", Path: path, Err: syscall.ENOTDIR}
	}
	return directory{path, permissionsOf(target), rundir.Owner(link)}, nil
}

// recordAll brings the records up to date. It stops at a directory that is missing.
func recordAll(directories []directory) error {
	for i, d := range directories {
		now, err := inspectDirectory(d.path)
		if err != nil {
			return err
		}
		directories[i] = now
	}
	return nil
}

// restore makes the directory again if it is missing. It refuses one that another user has made meanwhile,
// since that user could replace netd's socket, or redirect its writes with symbolic links.
func (d directory) restore() error {
	now, err := inspectDirectory(d.path)
	if errors.Is(err, fs.ErrNotExist) {
		// The directory is private until it has its owner and mode, and stays so if that fails.
		if err := os.Mkdir(d.path, 0o700); err != nil {
			return err
		}
		return d.apply(d.path)
	}
	if err != nil {
		return err
	}
	for _, owner := range []int{now.uid, now.linkOwner} {
		if !slices.Contains([]int{0, os.Geteuid(), d.uid, d.linkOwner}, owner) {
			return fmt.Errorf("%s now belongs to user %d; remove it", d.path, owner)
		}
	}
	return nil
}
