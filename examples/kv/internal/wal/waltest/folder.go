// Package waltest provides a [wal.Folder] on the kernel's file system, for tests.
// Any goroutine may call it.
package waltest

import (
	"io/fs"
	"math"
	"os"
	"path/filepath"

	"github.com/duet/duet/examples/kv/internal/wal"
)

// A Folder is a wal.Folder that never waits for a real disk.
type Folder struct {
	Path string
	// OnSync, if set, stands for the disk whenever a file is synced.
	OnSync func() error
}

type file struct {
	*os.File
	onSync func() error
}

func (f file) Sync() error {
	if f.onSync == nil {
		return nil
	}
	return f.onSync()
}

func (f Folder) in(name string) string { return filepath.Join(f.Path, name) }

func (f Folder) Open(name string, flag int) (wal.File, error) {
	opened, err := os.OpenFile(f.in(name), os.O_RDWR|flag, 0o600)
	return file{opened, f.OnSync}, err
}

func (f Folder) List() ([]fs.DirEntry, error) { return os.ReadDir(f.Path) }
func (f Folder) Rename(from, to string) error { return os.Rename(f.in(from), f.in(to)) }
func (f Folder) Remove(name string) error     { return os.Remove(f.in(name)) }
func (Folder) Free() int64                    { return math.MaxInt64 }
func (Folder) Sync() error                    { return nil }
