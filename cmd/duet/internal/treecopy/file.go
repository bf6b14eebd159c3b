package treecopy

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"sync"
	"syscall"
)

const bufferSize = 1 << 20

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// A directoryPair copies files from one directory to another, one at a time.
type directoryPair struct {
	from, to    Tree
	partialName string
	image       fs.FileInfo
	progress    func(bytes int)
}

// copy copies a regular file or a symbolic link.
func (d directoryPair) copy(ctx context.Context, s source, name string) error {
	switch s.info.Mode().Type() {
	case 0:
		in, err := d.from.open(s.name, os.O_RDONLY)
		if err != nil {
			return err
		}
		defer in.Close()
		return d.replace(name, func(name string) error { return d.createFile(ctx, name, in, s) })
	case fs.ModeSymlink:
		target, err := d.from.Readlink(s.name)
		if err != nil {
			return err
		}
		return d.replace(name, func(name string) error {
			if err := d.to.Symlink(target, name); err != nil {
				return err
			}
			return setAttributes(d.to, name, s)
		})
	}
	return errSpecial
}

// replace has create make a file, which must fail if its name is taken. A file that has the name stays until the new one is complete.
func (d directoryPair) replace(name string, create func(name string) error) error {
	if err := create(name); !errors.Is(err, fs.ErrExist) {
		return err
	}
	switch old, err := d.to.Lstat(name); {
	case err != nil:
	case old.IsDir():
		return errInTheWay
	case os.SameFile(old, d.image):
		return errImage
	}
	_ = d.to.Remove(d.partialName) // left by a copy that was killed
	err := create(d.partialName)
	if err == nil {
		err = d.to.Rename(d.partialName, name)
	}
	_ = d.to.Remove(d.partialName) // it remains after a failure, or if both names were of one file
	return err
}

// createFile leaves no file unless it is complete.
func (d directoryPair) createFile(ctx context.Context, name string, in file, s source) error {
	out, err := d.to.open(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return err
	}
	if s.allocated < s.info.Size() {
		err = d.copySparse(ctx, out, in, s.info.Size())
	} else {
		err = d.copyRange(ctx, out, in, 0, math.MaxInt64)
	}
	if err == nil {
		err = setOwnerAndMode(out, s)
	}
	if err = cmp.Or(err, out.Close()); err != nil {
		_ = d.to.Remove(name)
		return err
	}
	return d.to.lchtimes(name, s.atime, s.info.ModTime())
}

func (d directoryPair) copySparse(ctx context.Context, out, in file, size int64) error {
	seekData, seekHole := d.from.whence()
	for end := int64(0); end < size; {
		start, err := in.Seek(end, seekData)
		if errors.Is(err, syscall.ENXIO) { // the rest is a hole
			break
		}
		if err == nil {
			end, err = in.Seek(start, seekHole)
		}
		if err == nil {
			err = d.copyRange(ctx, out, in, start, end)
		}
		if err != nil {
			return err
		}
	}
	return out.Truncate(size)
}

// copyRange stops early at the end of the file.
func (d directoryPair) copyRange(ctx context.Context, out, in file, off, end int64) error {
	buffer := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buffer)
	for off < end {
		n, readErr := in.ReadAt(buffer[:min(int64(len(buffer)), end-off)], off)
		if _, err := out.WriteAt(buffer[:n], off); err != nil {
			return err
		}
		d.progress(n)
		if errors.Is(readErr, io.EOF) {
			return nil
		}
		if err := cmp.Or(readErr, context.Cause(ctx)); err != nil {
			return err
		}
		off += int64(n)
	}
	return nil
}
