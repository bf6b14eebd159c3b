package ext4

import (
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/duet/duet/ext4/internal/volume"
)

// ReadDir is [os.ReadDir]: it returns a directory's entries in order of name.
func (fsys *FS) ReadDir(name string) ([]fs.DirEntry, error) {
	f, err := fsys.OpenFile(name, syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	entries, err := f.ReadDir(-1)
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return entries, err
}

// ReadDir is [os.File.ReadDir]: it returns the next n entries, or all that are
// left if n is not positive, in the directory's own order.
func (f *File) ReadDir(n int) ([]fs.DirEntry, error) {
	f.position.Lock()
	defer f.position.Unlock()
	var found []volume.Entry
	err := f.use("readdirent", func() (err error) {
		if !f.isDir {
			return syscall.ENOTDIR
		}
		found, err = f.fsys.list(f.node, &f.cookie, n)
		return err
	})
	entries := make([]fs.DirEntry, len(found))
	for i, entry := range found {
		entries[i] = &dirEntry{f, entry.Name, entry.Type}
	}
	if err == nil && n > 0 && len(entries) == 0 {
		err = io.EOF
	}
	return entries, err
}

// list returns the entries after cookie, without the dots, and moves cookie past them.
func (fsys *FS) list(dir volume.Node, cookie *uint64, limit int) (entries []volume.Entry, err error) {
	err = fsys.volume.ReadDir(dir, *cookie, func(entry volume.Entry) bool {
		*cookie = entry.Cookie
		if entry.Name != "." && entry.Name != ".." {
			entries = append(entries, entry)
		}
		return limit <= 0 || len(entries) < limit
	})
	return entries, err
}

type dirEntry struct {
	dir  *File // perhaps closed
	name string
	kind fs.FileMode
}

func (e *dirEntry) Name() string      { return e.name }
func (e *dirEntry) IsDir() bool       { return e.kind.IsDir() }
func (e *dirEntry) Type() fs.FileMode { return e.kind }
func (e *dirEntry) String() string    { return fs.FormatDirEntry(e) }

func (e *dirEntry) Info() (fs.FileInfo, error) {
	attr, err := e.dir.fsys.volume.Lookup(e.dir.node, e.name)
	if errors.Is(err, syscall.ESTALE) {
		err = syscall.ENOENT
	}
	if err != nil {
		return nil, pathError("lstat", path.Join(e.dir.name, e.name), err)
	}
	return &fileInfo{e.name, attr}, nil
}
