//go:build linux

package main

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/ext4"
	"github.com/duet/duet/nvme"
)

type file interface {
	io.ReadSeekCloser
	io.ReaderAt
	io.WriterAt
}

// A store has the calls that packages os and ext4 have in common.
type store interface {
	Stat(name string) (fs.FileInfo, error)
	ReadFile(name string) ([]byte, error)
	WriteFile(name string, data []byte, perm fs.FileMode) error
	MkdirAll(name string, perm fs.FileMode) error
	Sync() error
	open(name string, flag int) (file, error)
	// evict takes a file's contents out of the cache.
	evict(name string) error
}

func withStore(use func(store) error) error {
	if *dir != "" {
		// Names are then relative, so that the kernel walks no more of a path than a volume does.
		if err := os.Chdir(*dir); err != nil {
			return err
		}
		return use(folder{})
	}
	device, err := nvme.Open(*url)
	if err != nil {
		return err
	}
	fsys, err := ext4.Config{CacheBytes: *cache}.Open(device)
	if err == nil {
		err = errors.Join(use(volume{fsys}), fsys.Close())
	}
	return errors.Join(err, device.Close())
}

type volume struct{ *ext4.FS }

func (v volume) open(name string, flag int) (file, error) { return v.OpenFile(name, flag, 0o644) }

// A volume that has just been opened has nothing cached.
func (volume) evict(string) error { return nil }

type folder struct{}

func (folder) Stat(name string) (fs.FileInfo, error)        { return os.Stat(name) }
func (folder) ReadFile(name string) ([]byte, error)         { return os.ReadFile(name) }
func (folder) MkdirAll(name string, perm fs.FileMode) error { return os.MkdirAll(name, perm) }
func (folder) open(name string, flag int) (file, error)     { return os.OpenFile(name, flag, 0o644) }

func (folder) WriteFile(name string, data []byte, perm fs.FileMode) error {
	return os.WriteFile(name, data, perm)
}

func (folder) Sync() error { return onDescriptor(".", unix.Syncfs) }

func (folder) evict(name string) error {
	return onDescriptor(name, func(fd int) error { return unix.Fadvise(fd, 0, 0, unix.FADV_DONTNEED) })
}

func onDescriptor(name string, do func(fd int) error) error {
	f, err := os.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(do(int(f.Fd())), f.Close())
}
