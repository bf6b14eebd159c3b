package static

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
)

// A Root is a directory as an [fs.StatFS] that no name leads out of. A symbolic
// link is followed only if it is relative and stays inside; otherwise the error
// matches [fs.ErrPermission]. Names need not be UTF-8.
type Root struct {
	path string
	dir  atomic.Pointer[openDirectory]
}

// An openDirectory is what a Root's path led to at one time. The garbage
// collector closes one that has been replaced, since requests may still be using it.
type openDirectory struct {
	*os.Root
	info fs.FileInfo
}

// OpenRoot opens a directory. If its path later leads to another directory, a [Site] serves that one.
func OpenRoot(dir string) (*Root, error) {
	r := &Root{path: dir}
	// The working directory itself may be replaced, so an absolute path is better if it leads to the same place.
	if absolute, err := filepath.Abs(dir); err == nil && isSameFile(absolute, dir) {
		r.path = absolute
	}
	if err := r.follow(); err != nil {
		return nil, err
	}
	return r, nil
}

func isSameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// follow opens the directory that the path leads to now, unless that is the open one.
func (r *Root) follow() error {
	info, err := os.Stat(r.path)
	switch open := r.dir.Load(); {
	case err != nil:
		return err
	case open != nil && os.SameFile(open.info, info):
		return nil
	case !info.IsDir(): // opening a FIFO would wait for a writer
		return &fs.PathError{Op: "open", Path: r.path, Err: syscall.ENOTDIR}
	}
	root, err := os.OpenRoot(r.path)
	if err != nil {
		return err
	}
	// The path may have changed again since the first look.
	if info, err = root.Stat("."); err != nil {
		return errors.Join(err, root.Close())
	}
	r.dir.Store(&openDirectory{root, info})
	return nil
}

// Close releases the directory, as the garbage collector also does. Files that are open stay so.
func (r *Root) Close() error { return r.dir.Load().Close() }

// Open opens a file for reading. It does not wait, even for a FIFO.
func (r *Root) Open(name string) (fs.File, error) {
	file, err := r.dir.Load().OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, markEscape(err)
	}
	return file, nil
}

// Stat describes a file without opening it.
func (r *Root) Stat(name string) (fs.FileInfo, error) {
	info, err := r.dir.Load().Stat(name)
	return info, markEscape(err)
}

// markEscape makes the error for a path that leaves the root match fs.ErrPermission. Package os
// does not export that error, but it is the only one that comes from no system call.
func markEscape(err error) error {
	if _, fromKernel := errors.AsType[syscall.Errno](err); err == nil || fromKernel || errors.Is(err, fs.ErrInvalid) || errors.Is(err, fs.ErrClosed) {
		return err
	}
	return fmt.Errorf("%w: %w", fs.ErrPermission, err)
}
