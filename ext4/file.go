package ext4

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/duet/duet/ext4/internal/volume"
)

var (
	errNegativeOffset = errors.New("negative offset")
	errWriteAtAppend  = errors.New("the file was opened with O_APPEND; use Write")
)

// A File is an open file or directory, and behaves as an *[os.File] does. It
// stays usable after its last name is removed. It must be closed: the garbage collector does not do that.
type File struct {
	fsys  *FS
	name  string
	node  volume.Node
	isDir bool
	flag  int

	position sync.Mutex // taken before life
	offset   int64
	cookie   uint64

	life   sync.RWMutex // Close waits for calls in progress, other than reads
	closed atomic.Bool
}

// use runs an operation unless the file is closed.
func (f *File) use(op string, do func() error) error {
	f.life.RLock()
	defer f.life.RUnlock()
	if f.closed.Load() {
		return pathError(op, f.name, fs.ErrClosed)
	}
	err := do()
	if err == io.EOF { //nolint:errorlint // never wrapped
		return err
	}
	return pathError(op, f.name, err)
}

// Name returns the name that the file was opened by.
func (f *File) Name() string { return f.name }

// Read implements [io.Reader].
func (f *File) Read(p []byte) (int, error) {
	f.position.Lock()
	defer f.position.Unlock()
	n, err := f.ReadAt(p, f.offset)
	f.offset += int64(n)
	if n > 0 && errors.Is(err, io.EOF) {
		err = nil
	}
	return n, err
}

// ReadAt implements [io.ReaderAt]. Calls run in parallel.
func (f *File) ReadAt(p []byte, off int64) (n int, err error) {
	if off < 0 {
		return 0, pathError("readat", f.name, errNegativeOffset)
	}
	// This takes no lock, on which readers of one file would meet. The volume sees to a file that goes meanwhile.
	switch {
	case f.closed.Load():
		err = fs.ErrClosed
	case len(p) == 0:
	case !readable(f.flag):
		err = syscall.EBADF
	case f.isDir:
		err = syscall.EISDIR
	default:
		n, err = f.fsys.volume.ReadAt(f.node, p, off)
	}
	if err == nil || err == io.EOF { //nolint:errorlint // never wrapped
		return n, err
	}
	if f.closed.Load() {
		err = fs.ErrClosed
	}
	return n, pathError("read", f.name, err)
}

// Write implements [io.Writer].
func (f *File) Write(p []byte) (n int, err error) {
	f.position.Lock()
	err = f.use("write", func() (err error) {
		switch {
		case !writable(f.flag):
			return syscall.EBADF
		case len(p) == 0:
			return nil
		case f.flag&os.O_APPEND == 0:
			n, err = f.fsys.volume.WriteAt(f.node, p, f.offset)
			f.offset += int64(n)
			return err
		}
		var end int64
		if n, end, err = f.fsys.volume.Append(f.node, p); n > 0 {
			f.offset = end
		}
		return err
	})
	f.position.Unlock() // so that synchronous writers share a commit
	return n, f.syncIfRequested(err)
}

// WriteString is Write for a string.
func (f *File) WriteString(s string) (int, error) { return f.Write([]byte(s)) }

// WriteAt implements [io.WriterAt]. It fails on a file opened with O_APPEND.
func (f *File) WriteAt(p []byte, off int64) (n int, err error) {
	switch {
	case f.flag&os.O_APPEND != 0:
		return 0, pathError("writeat", f.name, errWriteAtAppend)
	case off < 0:
		return 0, pathError("writeat", f.name, errNegativeOffset)
	}
	err = f.use("write", func() (err error) {
		switch {
		case len(p) == 0:
		case !writable(f.flag):
			err = syscall.EBADF
		default:
			n, err = f.fsys.volume.WriteAt(f.node, p, off)
		}
		return err
	})
	return n, f.syncIfRequested(err)
}

// syncIfRequested syncs a file that was opened with O_SYNC, unless the write ended with err.
func (f *File) syncIfRequested(err error) error {
	if err == nil && f.flag&os.O_SYNC != 0 {
		return f.Sync()
	}
	return err
}

// Seek implements [io.Seeker]. On a directory, it starts ReadDir afresh.
// Besides the values of package io, whence may be [SeekData] or [SeekHole].
func (f *File) Seek(offset int64, whence int) (int64, error) {
	f.position.Lock()
	defer f.position.Unlock()
	err := f.use("seek", func() (err error) {
		switch whence {
		case io.SeekStart:
		case io.SeekCurrent:
			offset += f.offset
		case io.SeekEnd:
			attr, err := f.fsys.volume.Stat(f.node)
			if err != nil {
				return err
			}
			offset += attr.Size
		case SeekData:
			offset, err = f.fsys.volume.SeekData(f.node, offset)
		case SeekHole:
			offset, err = f.fsys.volume.SeekHole(f.node, offset)
		default:
			err = syscall.EINVAL
		}
		if err != nil {
			return err
		}
		if offset < 0 {
			return syscall.EINVAL
		}
		f.offset, f.cookie = offset, 0
		return nil
	})
	if err != nil {
		return 0, err
	}
	return offset, nil
}

func (f *File) onAttr(op string, do func(volume.Attr) error) error {
	return f.use(op, func() error {
		attr, err := f.fsys.volume.Stat(f.node)
		if err != nil {
			return err
		}
		return do(attr)
	})
}

// Stat describes the file as it is now.
func (f *File) Stat() (info fs.FileInfo, err error) {
	err = f.onAttr("stat", func(attr volume.Attr) error {
		info = &fileInfo{path.Base(f.name), attr}
		return nil
	})
	return info, err
}

// Truncate sets the file's size, and leaves the offset where it is.
func (f *File) Truncate(size int64) error {
	return f.onAttr("truncate", func(attr volume.Attr) error {
		if size < 0 || !writable(f.flag) {
			return syscall.EINVAL
		}
		return f.fsys.truncate(attr, size)
	})
}

// Chmod is [os.File.Chmod].
func (f *File) Chmod(mode fs.FileMode) error {
	return f.onAttr("chmod", func(attr volume.Attr) error { return f.fsys.chmod(attr, mode) })
}

// Chown is [os.File.Chown].
func (f *File) Chown(uid, gid int) error {
	return f.onAttr("chown", func(attr volume.Attr) error { return f.fsys.chown(attr, uid, gid) })
}

// CopyAccess gives f the owner, group, mode, access control list and other
// extended attributes of the named file, but not its capabilities. Call it on a
// file that is about to replace the named one, so that the same users have access afterwards.
func (f *File) CopyAccess(name string) error {
	return f.use("copyaccess", func() error {
		return f.fsys.onFile("stat", name, follow, func(from volume.Attr) error {
			return f.fsys.volume.CopyAccess(f.node, from.Node)
		})
	})
}

// Sync makes the file durable, or a directory's entries. Concurrent calls share a commit.
func (f *File) Sync() error {
	return f.use("sync", func() error { return f.fsys.volume.SyncNode(f.node) })
}

// SyncData is Sync for the contents and the size but not the times, like
// fdatasync. After a write over existing blocks it needs no journal commit.
func (f *File) SyncData() error {
	return f.use("sync", func() error { return f.fsys.volume.SyncData(f.node) })
}

// Close does not sync. It frees a file that has no name left.
func (f *File) Close() error {
	if f == nil {
		return fs.ErrInvalid
	}
	f.life.Lock()
	defer f.life.Unlock()
	if f.closed.Swap(true) {
		return pathError("close", f.name, fs.ErrClosed)
	}
	return pathError("close", f.name, f.fsys.volume.Release(f.node))
}
