//go:build linux && (amd64 || arm64)

package mounts

import (
	"cmp"
	"io/fs"
	"path"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/ext4/internal/directory"
	"github.com/duet/duet/ext4/internal/volume"
)

// maxLinks bounds the symbolic links that one path may lead through, as in Linux.
const maxLinks = 40

// Last says what a call does with the last element of its path.
type Last uint8

const (
	// Entry is for calls that add or remove the name. It is not looked up.
	Entry Last = iota
	// NoFollow takes a symbolic link for itself, unless a slash follows it.
	NoFollow
	// Follow follows a symbolic link.
	Follow
	// UntilMount is Follow, but ends at a mount point without opening its volume. Only the target's Mount is then set.
	UntilMount
	// Create is Follow, but does not look up a name that a slash follows, since no file can be made there.
	Create
	// CreateNoFollow is Create, but takes a symbolic link for itself.
	CreateNoFollow
)

// Follows reports whether a symbolic link at the end of a path is followed.
func (l Last) Follows(slash bool) bool {
	return l == Follow || l == UntilMount || l == NoFollow && slash || l == Create && !slash
}

// A Target is where a path leads.
type Target struct {
	// Dir holds Name. Its Mount is nil if the target is the kernel's.
	Dir  File
	Name string
	// Slash reports that a slash followed the name, and MountPoint that the path ended at the mount point's name.
	Slash, MountPoint bool
	// Attr describes the file, unless Err says why there is none. Neither is set for an [Entry].
	Attr volume.Attr
	Err  error
	// KernelPath is set if the path led through a volume to the kernel. It is absolute, and takes the place of that path.
	KernelPath string
}

// File returns the file that Attr describes.
func (t *Target) File() File { return File{t.Dir.Mount, t.Attr.Node} }

// A walk resolves one path.
type walk struct {
	table *Table
	last  Last
	rest  string // what is still to be resolved
	links int
	done  bool

	// The walk is at dir if that has a Mount, and otherwise at kernelDir from the descriptor fd.
	// That path has no symbolic links. It is clean if it is absolute.
	dir       File
	fd        int
	kernelDir string
}

// Walk finds where a path leads, which must not be empty. It leaves the errors of the kernel's files to the call that follows.
func (t *Table) Walk(from *Start, name string, last Last, to *Target) (err error) {
	w := walk{table: t, last: last, rest: name, dir: from.File, fd: from.FD, kernelDir: "."}
	switch {
	case path.IsAbs(name):
		w.dir = File{}
		err = w.restart(name, to)
	case from.inside != "":
		err = w.restart(from.inside+"/"+name, to)
	case from.above != "":
		err = w.skipFrom(from.above, to)
	}
	for err == nil && !w.done {
		if w.dir.Mount != nil {
			err = w.stepOnVolume(to)
		} else {
			err = w.stepInKernel(to)
		}
	}
	if err == errOwnCall { //nolint:errorlint // never wrapped
		*to, err = Target{}, nil
	}
	return err
}

// next takes one element from the path. A path that has none left stands for ".".
func (w *walk) next() (name string, isLast, slash bool) {
	name, w.rest, slash = strings.Cut(strings.TrimLeft(w.rest, "/"), "/")
	w.rest = strings.TrimLeft(w.rest, "/")
	if name == "" {
		name = "."
	}
	return name, w.rest == "", slash
}

// restart goes on with an absolute path. One that starts with a mount point needs no system call.
func (w *walk) restart(name string, to *Target) error {
	if w.dir.Mount != nil {
		to.KernelPath = name
	}
	w.dir, w.fd, w.kernelDir, w.rest = File{}, unix.AT_FDCWD, "/", name
	for _, m := range w.table.Mounts {
		for _, point := range [...]string{m.Path, m.given} {
			if rest, found := cutDir(name, point); found {
				return w.enter(m, rest, to)
			}
		}
	}
	return nil
}

// skipFrom enters a volume at once if the path leads straight down to it from the kernel's working directory.
func (w *walk) skipFrom(dir string, to *Target) error {
	for _, m := range w.table.Mounts {
		if way, below := strings.CutPrefix(m.Path, dir); below {
			if rest, found := cutDir(strings.TrimPrefix(w.rest, "./"), way); found {
				return w.enter(m, rest, to)
			}
		}
	}
	return nil
}

func (w *walk) enter(m *Mount, rest string, to *Target) (err error) {
	if w.last == UntilMount {
		w.done, to.Dir = true, File{Mount: m}
		return nil
	}
	w.dir, err = m.root()
	w.rest, to.KernelPath, to.MountPoint = rest, "", strings.TrimLeft(rest, "/") == ""
	return err
}

// follow goes on with the target of a symbolic link, in the link's directory.
func (w *walk) follow(target string, slash bool, to *Target) error {
	w.links++
	if w.links > maxLinks {
		return syscall.ELOOP
	}
	if slash {
		target += "/" + w.rest
	}
	if path.IsAbs(target) {
		return w.restart(target, to)
	}
	w.rest = target
	return nil
}

func (w *walk) stepOnVolume(to *Target) error {
	name, isLast, slash := w.next()
	v := w.dir.Volume
	switch {
	case isLast && (w.last == Entry || w.last >= Create && slash && !directory.IsDots(name)):
		w.done, to.Dir, to.Name, to.Slash = true, w.dir, name, slash
		return nil
	case name == ".." && w.dir.Node == v.Root():
		return w.restart(strings.TrimSuffix(path.Dir(w.dir.Path), "/")+"/"+cmp.Or(w.rest, "."), to)
	case name == ".": // which a directory still has once it is removed
		to.Attr, to.Err = v.Stat(w.dir.Node)
	default:
		to.Attr, to.Err = v.Lookup(w.dir.Node, name)
	}
	switch {
	case to.Err != nil:
	case to.Attr.Mode&fs.ModeSymlink != 0 && (!isLast || w.last.Follows(slash)):
		target, err := v.Readlink(to.Attr.Node)
		if err != nil {
			return err
		}
		return w.follow(target, slash, to)
	case slash && !to.Attr.Mode.IsDir():
		to.Err = syscall.ENOTDIR
	}
	if isLast {
		w.done, to.Dir, to.Name, to.Slash = true, w.dir, name, slash
		return nil
	}
	w.dir.Node = to.Attr.Node
	return to.Err
}

func (w *walk) stepInKernel(to *Target) error {
	name, isLast, slash := w.next()
	next := w.join(name)
	if m := w.table.holderOf(next); m != nil {
		return w.enter(m, w.rest, to)
	}
	if len(next) >= unix.PathMax {
		return syscall.ENAMETOOLONG
	}
	file, errno := lstat(w.fd, next)
	switch {
	case errno == syscall.ENOENT && w.table.isAboveMount(next):
		if isLast { // the program asks for the folder itself, as to sync it
			makeDirectories(next)
		}
	case errno == 0 && file.isLink() && (!isLast || w.last.Follows(slash)):
		target, errno := readlink(w.fd, next)
		if errno != 0 {
			w.done = true
			return nil
		}
		// KernelPath stays as it is. The kernel can follow this link itself, and must if it is one of those in /proc.
		return w.follow(target, slash, to)
	case errno != 0 || !file.isDir():
		w.done = true
	}
	w.kernelDir, w.done = next, w.done || isLast
	return nil
}

// join returns the path of a name in the walk's directory. It is absolute if it is a mount point or above one.
func (w *walk) join(name string) string {
	if path.IsAbs(w.kernelDir) {
		return path.Join(w.kernelDir, name)
	}
	for _, m := range w.table.Mounts {
		for above := m.Path; above != "/"; above = path.Dir(above) {
			if path.Base(above) == name && isSameFile(w.fd, w.kernelDir, path.Dir(above)) {
				return above
			}
		}
	}
	return w.kernelDir + "/" + name
}

func (t *Table) isAboveMount(dir string) bool {
	return slices.ContainsFunc(t.Mounts, func(m *Mount) bool { return isWithin(m.Path, dir) })
}
