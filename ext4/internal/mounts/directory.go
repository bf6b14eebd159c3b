//go:build linux && (amd64 || arm64)

package mounts

import (
	"cmp"
	"fmt"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/ext4/internal/volume"
	"github.com/duet/duet/internal/system/hooked"
)

// emptyDirectory is the kernel's working directory while the program's is on a volume. Not even root can
// make a file in it, so the relative paths of C code and of child processes fail and land nowhere.
const emptyDirectory = "/proc/self/fdinfo"

// A Start is the directory from which a relative path is resolved.
type Start struct {
	// File is that directory if its Mount is set.
	File
	// FD is otherwise a descriptor of the kernel's, or AT_FDCWD.
	FD int
	// above is the path of the kernel's working directory, with a slash at its end. It is empty if it is not known.
	above string
	// inside is the path on a volume at which the process was started. No volume is opened until it is needed.
	inside string
}

// OnVolume reports whether the directory is on a volume.
func (s *Start) OnVolume() bool { return s.Mount != nil || s.inside != "" }

// WorkingDirectory returns what AT_FDCWD stands for.
func (t *Table) WorkingDirectory() *Start { return t.cwd.Load() }

// adoptKernelDirectory makes the kernel's working directory the program's.
func (t *Table) adoptKernelDirectory() error {
	dir := kernelDirectory()
	switch {
	case dir == "":
		t.setDirectory(&Start{FD: unix.AT_FDCWD})
	case t.holderOf(dir) == nil:
		t.setDirectory(&Start{FD: unix.AT_FDCWD, above: strings.TrimSuffix(dir, "/") + "/"})
	default:
		t.setDirectory(&Start{FD: unix.AT_FDCWD, inside: dir})
		if errno := kernelChdir(emptyDirectory); errno != 0 {
			return fmt.Errorf("leave the kernel's folder %s for %s: %w; mount /proc, or start in another folder", dir, emptyDirectory, errno)
		}
	}
	return nil
}

func (t *Table) setDirectory(dir *Start) {
	if old := t.cwd.Swap(dir); old != nil && old.Mount != nil {
		_ = old.Volume.Release(old.Node) // a fault of the volume shows in the next call on it
	}
}

// Chdir moves the working directory to a directory of a volume.
func (t *Table) Chdir(dir File) error {
	t.chdir.Lock()
	defer t.chdir.Unlock()
	if err := dir.Volume.Hold(dir.Node); err != nil {
		return err
	}
	t.setDirectory(&Start{File: dir})
	_ = kernelChdir(emptyDirectory) // without /proc, C code and children keep the old directory
	return nil
}

// KernelChdir passes a call of chdir or fchdir to the kernel, and follows it.
func (t *Table) KernelChdir(c *hooked.Call) error {
	t.chdir.Lock()
	defer t.chdir.Unlock()
	if _, errno := c.Kernel(); errno != 0 {
		return errno
	}
	return t.adoptKernelDirectory()
}

// Path returns the absolute path of a directory on a volume. It searches the directories above, since any of them may have been renamed.
func (s *Start) Path() (string, error) {
	if s.Mount == nil {
		return s.inside, nil
	}
	below := ""
	for dir := s.Node; dir != s.Volume.Root(); {
		parent, err := s.Volume.Lookup(dir, "..")
		if err != nil {
			return "", err
		}
		name := ""
		err = s.Volume.ReadDir(parent.Node, 0, func(entry volume.Entry) bool {
			if entry.Ino == dir.Ino {
				name = entry.Name
			}
			return name == ""
		})
		switch {
		case name == "":
			return "", cmp.Or[error](err, syscall.ENOENT)
		case len(below) > unix.PathMax:
			return "", syscall.ENAMETOOLONG
		}
		below, dir = "/"+name+below, parent.Node
	}
	return s.Mount.Path + below, nil
}
