package static

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
)

// A Root is a directory as an [fs.StatFS] that no name leads out of. A symbolic
// link is followed only if it is relative and stays inside; otherwise the error
// matches [fs.ErrPermission]. Names need not be UTF-8.
type Root struct{ dir *os.Root }

// OpenRoot opens a directory. The Root stays with it even if it is renamed.
func OpenRoot(dir string) (*Root, error) {
	// Opening a FIFO would wait for a writer.
	if info, err := os.Stat(dir); err == nil && !info.IsDir() {
		return nil, &fs.PathError{Op: "open", Path: dir, Err: syscall.ENOTDIR}
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	return &Root{root}, nil
}

// Close releases the directory, as the garbage collector also does. Files that are open stay so.
func (r *Root) Close() error { return r.dir.Close() }

// Open opens a file for reading. It does not wait, even for a FIFO.
func (r *Root) Open(name string) (fs.File, error) {
	file, err := r.dir.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, markEscape(err)
	}
	return file, nil
}

// Stat describes a file without opening it.
func (r *Root) Stat(name string) (fs.FileInfo, error) {
	info, err := r.dir.Stat(name)
	return info, markEscape(err)
}

// markEscape names the refusal that package os does not export: it is the one
// that comes from no system call.
func markEscape(err error) error {
	if _, fromKernel := errors.AsType[syscall.Errno](err); err == nil || fromKernel || errors.Is(err, fs.ErrInvalid) || errors.Is(err, fs.ErrClosed) {
		return err
	}
	return fmt.Errorf("%w: %w", fs.ErrPermission, err)
}
