package ext4

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"syscall"

	"github.com/duet/duet/ext4/internal/volume"
)

// maxReadFile keeps a sparse or damaged file from asking for more memory than there is.
const maxReadFile = math.MaxInt32

// Open opens a file for reading. The result is a *[File].
func (fsys *FS) Open(name string) (fs.File, error) {
	f, err := fsys.OpenFile(name, os.O_RDONLY, 0)
	if err != nil {
		return nil, err
	}
	return f, nil
}

// Create is [os.Create] with a umask of 022. So a new file has mode 0644, unless
// its directory has a default access control list.
func (fsys *FS) Create(name string) (*File, error) {
	return fsys.openFile(name, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o666, 0o022)
}

// OpenFile is [os.OpenFile]. Besides the flags of package os, it heeds
// syscall.O_DIRECTORY and syscall.O_NOFOLLOW. Opening a pipe, a socket or a
// device fails with ENXIO.
func (fsys *FS) OpenFile(name string, flag int, perm fs.FileMode) (*File, error) {
	return fsys.openFile(name, flag, perm, 0)
}

func (fsys *FS) openFile(name string, flag int, perm, umask fs.FileMode) (*File, error) {
	var attr volume.Attr
	err := retryIfStale(func() (err error) {
		attr, err = fsys.hold(name, flag, perm, umask)
		return err
	})
	if err != nil {
		return nil, pathError("open", name, err)
	}
	return &File{fsys: fsys, name: name, node: attr.Node, isDir: attr.Mode.IsDir(), flag: flag}, nil
}

// hold finds or makes the file, and keeps it from being freed.
func (fsys *FS) hold(name string, flag int, perm, umask fs.FileMode) (volume.Attr, error) {
	create, truncate := flag&os.O_CREATE != 0, flag&os.O_TRUNC != 0
	exclusive := create && flag&os.O_EXCL != 0
	changes := writable(flag) || truncate
	if create && flag&syscall.O_DIRECTORY != 0 {
		return volume.Attr{}, syscall.EINVAL
	}
	links := follow
	if exclusive || flag&syscall.O_NOFOLLOW != 0 {
		links = noFollow
	} else if create {
		links = followToCreate
	}
	p, attr, err := fsys.find(name, links)
	switch {
	case create && p.name != "" && errors.Is(err, syscall.ENOENT):
		attr, err = fsys.make(p, perm&settable, umask, "")
		if errors.Is(err, syscall.EEXIST) && !exclusive {
			err = syscall.ESTALE // another goroutine came first, so look again
		}
		truncate = false
	case err != nil:
	case exclusive:
		err = syscall.EEXIST
	case attr.Mode.IsDir():
		if changes || create {
			err = syscall.EISDIR
		}
	case flag&syscall.O_DIRECTORY != 0:
		err = syscall.ENOTDIR
	case attr.Mode.Type() == fs.ModeSymlink:
		err = syscall.ELOOP
	case !attr.Mode.IsRegular():
		err = syscall.ENXIO
	case changes && fsys.volume.ReadOnlyReason() != nil:
		err = syscall.EROFS
	}
	if err == nil && truncate {
		err = fsys.truncate(attr, 0)
	}
	if err == nil {
		err = fsys.volume.Hold(attr.Node)
	}
	return attr, err
}

func readable(flag int) bool { return flag&os.O_WRONLY == 0 }
func writable(flag int) bool { return flag&(os.O_WRONLY|os.O_RDWR) != 0 }

// ReadFile is [os.ReadFile]. A file of 2 GiB or more gives EFBIG.
func (fsys *FS) ReadFile(name string) (data []byte, err error) {
	// The file is not held. If it goes before it has been read, the name is looked up again.
	op := "open"
	err = retryIfStale(func() error {
		op, data = "open", nil
		_, attr, err := fsys.find(name, follow)
		switch {
		case err != nil:
			return err
		case !attr.Mode.IsRegular() && !attr.Mode.IsDir():
			return syscall.ENXIO
		}
		op = "read"
		data, err = fsys.readAll(&attr)
		return err
	})
	return data, pathError(op, name, err)
}

func (fsys *FS) readAll(attr *volume.Attr) ([]byte, error) {
	switch {
	case attr.Mode.IsDir():
		return nil, syscall.EISDIR
	case attr.Size > maxReadFile:
		return nil, syscall.EFBIG
	}
	data := make([]byte, attr.Size)
	n, err := fsys.volume.ReadAt(attr.Node, data, 0)
	if errors.Is(err, io.EOF) { // it has shrunk
		err = nil
	}
	return data[:n], err
}

// WriteFile is [os.WriteFile]. Like that, it is neither atomic nor durable.
func (fsys *FS) WriteFile(name string, data []byte, perm fs.FileMode) error {
	f, err := fsys.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, perm)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return cmp.Or(err, f.Close())
}
