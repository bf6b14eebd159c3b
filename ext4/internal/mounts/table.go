//go:build linux && (amd64 || arm64)

package mounts

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

const (
	// maxMounts keeps the search of the table short, since every path is compared with each entry.
	maxMounts = 64
	// deviceMajor is the highest major number, which Linux gives to no driver.
	deviceMajor = 4095
)

// A Table holds the mounts of a process, and its working directory.
type Table struct {
	Mounts []*Mount
	// HidesFiles reports that the kernel had files beneath a mount point when the program started.
	HidesFiles bool

	chdir sync.Mutex
	cwd   atomic.Pointer[Start]
}

// New reads a list of the form PATH=URL;PATH=URL. It opens no volume, and must run before calls on paths are hooked.
func New(list string) (*Table, error) {
	t := new(Table)
	for item := range strings.SplitSeq(list, ";") {
		if item = strings.TrimSpace(item); item == "" {
			continue
		}
		m, err := parseMount(item)
		if err != nil {
			return nil, err
		}
		if err := t.add(m); err != nil {
			return nil, err
		}
	}
	for _, m := range t.Mounts {
		if err := t.pinImage(m); err != nil {
			return nil, err
		}
	}
	return t, t.adoptKernelDirectory()
}

func parseMount(item string) (*Mount, error) {
	given, url, _ := strings.Cut(item, "=")
	if !path.IsAbs(given) || url == "" {
		return nil, fmt.Errorf("%q is not an absolute path and a URL; write it like /data=file:disk.img, with semicolons between several", item)
	}
	m := &Mount{given: path.Clean(given), url: url}
	m.Path = withoutLinks(m.given)
	m.name = path.Base(m.Path)
	for dir := path.Dir(m.Path); dir != "/"; dir = path.Dir(dir) {
		m.above = append(m.above, dir)
	}
	if m.Path == "/" || slices.ContainsFunc([]string{"/dev", "/proc", "/sys"}, func(dir string) bool { return isWithin(m.Path, dir) }) {
		return nil, fmt.Errorf("a volume cannot be at %s, since Duet needs the kernel's /dev, /proc and /sys; choose a folder such as /data", given)
	}
	return m, nil
}

// withoutLinks resolves the symbolic links in the part of a clean, absolute path that exists.
func withoutLinks(name string) string {
	if resolved, err := filepath.EvalSymlinks(name); err == nil || name == "/" {
		return resolved
	}
	return path.Join(withoutLinks(path.Dir(name)), path.Base(name))
}

func (t *Table) add(m *Mount) error {
	if len(t.Mounts) == maxMounts {
		return fmt.Errorf("it lists more than %d volumes; use fewer", maxMounts)
	}
	for _, other := range t.Mounts {
		if isWithin(m.Path, other.Path) || isWithin(other.Path, m.Path) {
			return fmt.Errorf("%s and %s overlap; give each volume a folder outside the others", other.given, m.given)
		}
	}
	m.Device = unix.Mkdev(deviceMajor, uint32(len(t.Mounts)))
	parent, errno := lstat(unix.AT_FDCWD, path.Dir(m.Path))
	m.parentMissing = errno != 0 || !parent.isDir()
	if covered, errno := lstat(unix.AT_FDCWD, m.Path); errno == 0 {
		m.Covered, m.coveredID = true, covered.fileID
		entries, err := os.ReadDir(m.Path)
		t.HidesFiles = t.HidesFiles || err != nil || len(entries) > 0
	}
	t.Mounts = append(t.Mounts, m)
	return nil
}

// pinImage makes the path in a file: URL absolute, since the program may change its directory before the volume is opened.
func (t *Table) pinImage(m *Mount) error {
	image := m.url
	if scheme, rest, found := strings.Cut(m.url, ":"); found && !strings.Contains(scheme, "/") {
		if scheme != "file" {
			return nil
		}
		image = strings.TrimPrefix(rest, "//")
	}
	if !path.IsAbs(image) {
		dir, err := unix.Getwd()
		if err != nil {
			return fmt.Errorf("find %s: %w; give the image an absolute path", image, err)
		}
		image = dir + "/" + image
	}
	m.url = "file:" + image
	if holder := t.holderOf(withoutLinks(path.Dir(image))); holder != nil {
		return fmt.Errorf("the volume at %s would hide %s; keep the image outside that folder", holder.given, image)
	}
	return nil
}

// holderOf returns the mount at or above a path that has no symbolic links, or nil.
func (t *Table) holderOf(name string) *Mount {
	for _, m := range t.Mounts {
		if isWithin(name, m.Path) {
			return m
		}
	}
	return nil
}

// cutDir returns what follows dir in name, which is empty or starts with a slash.
func cutDir(name, dir string) (rest string, found bool) {
	rest, found = strings.CutPrefix(name, dir)
	return rest, found && (rest == "" || rest[0] == '/')
}

func isWithin(name, dir string) bool {
	_, found := cutDir(name, dir)
	return found
}

// Covers reports whether a file of the kernel's is one that a volume has taken the place of.
func (t *Table) Covers(device, inode uint64) bool {
	return slices.ContainsFunc(t.Mounts, func(m *Mount) bool { return m.Covered && m.coveredID == fileID{device, inode} })
}

// IsAbove reports whether a path of the kernel's names one of the folders above a mount point. It does not keep name.
func (t *Table) IsAbove(dir int, name string) bool {
	for _, m := range t.Mounts {
		for _, above := range m.above {
			if path.Base(above) == path.Base(name) && isSameFile(dir, name, above) {
				return true
			}
		}
	}
	return false
}

// MayName reports whether a path could reach a volume without following a symbolic link. It makes no system call, and does not keep name.
func (t *Table) MayName(from *Start, name string) bool {
	absolute := path.IsAbs(name)
	if !absolute && from.OnVolume() {
		return true
	}
	for _, m := range t.Mounts {
		switch {
		case absolute && (isWithin(name, m.Path) || isWithin(name, m.given)):
			return true
		case absolute && m.parentMissing && isWithin(m.Path, strings.TrimRight(name, "/")):
			return true
		case !strings.Contains(name, m.name):
		case absolute && !strings.Contains(name, "/.") && !strings.Contains(name, "//"): // its start says it all
		case hasElement(name, m.name):
			return true
		}
	}
	return false
}

func hasElement(name, wanted string) bool {
	for element := range strings.SplitSeq(name, "/") {
		if element == wanted {
			return true
		}
	}
	return false
}
