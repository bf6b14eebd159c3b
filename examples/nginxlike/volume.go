package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/duet/duet/examples/nginxlike/internal/config"
	"github.com/duet/duet/examples/nginxlike/internal/static"
	"github.com/duet/duet/ext4"
	"github.com/duet/duet/libos"
	"github.com/duet/duet/nvme"
)

var errImageWritten = errors.New("the image was written to while it was read; deploy by renaming a new image over it")

// generations counts the volumes that have been opened.
var generations atomic.Uint64

// A volume is an open file system. Its sites and open files refer to it, so that
// one that has been replaced is closed by the garbage collector after the last download.
type volume struct {
	*ext4.FS
	image      imageFile
	generation uint64
	close      func() error
}

func openVolume(url string) (*volume, error) {
	image := findImage(url)
	// The device comes first, since its error is the better one when Duet itself is the writer.
	device, err := nvme.Config{Dial: libos.DialContext, ReadOnly: true}.Open(url)
	if err != nil {
		return nil, err
	}
	if image.opened != nil && isOpenForWriting(image.path) {
		_ = device.Close()
		return nil, fmt.Errorf("%s: another program has the image open for writing; let it finish", url)
	}
	fsys, err := ext4.Config{ReadOnly: true}.Open(checkedDevice{device, image})
	if err != nil {
		_ = device.Close()
		return nil, fmt.Errorf("%s: %w", url, err)
	}
	v := &volume{FS: fsys, image: image, generation: generations.Add(1)}
	v.close = sync.OnceValue(func() error { return errors.Join(fsys.Close(), device.Close()) })
	runtime.AddCleanup(v, func(closeVolume func() error) { _ = closeVolume() }, v.close)
	return v, nil
}

func (v *volume) Open(name string) (fs.File, error) {
	file, err := v.OpenFile(name, os.O_RDONLY, 0)
	if err != nil {
		return nil, err
	}
	return &volumeFile{file, v}, nil
}

// A volumeFile keeps its volume open.
type volumeFile struct {
	*ext4.File
	volume *volume
}

func (f *volumeFile) Stat() (fs.FileInfo, error) {
	info, err := f.File.Stat()
	if err != nil {
		return nil, err
	}
	return static.VolumeInfo{FileInfo: info, Generation: f.volume.generation}, nil
}

// An imageFile is the regular file that holds a volume. It is zero for any other kind of disk.
type imageFile struct {
	path   string
	opened fs.FileInfo // as it was just before the volume was opened
}

func findImage(url string) imageFile {
	if options := strings.LastIndexByte(url, '?'); options >= 0 {
		url = url[:options]
	}
	if path, isFile := config.ImageOf(url); isFile {
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			return imageFile{path, info}
		}
	}
	return imageFile{}
}

// statIfSameFile describes the file as it is now. It returns nil if the path no longer leads to the one that was opened.
func (f imageFile) statIfSameFile() fs.FileInfo {
	if f.opened != nil {
		if now, err := os.Stat(f.path); err == nil && os.SameFile(f.opened, now) {
			return now
		}
	}
	return nil
}

// isCurrent reports whether opening the disk again would give the same volume.
func (f imageFile) isCurrent() bool {
	now := f.statIfSameFile()
	return f.opened == nil || now != nil && static.IsUnchanged(f.opened, now)
}

// A checkedDevice fails its reads once its image has been written to, so that no response mixes old and new blocks.
type checkedDevice struct {
	*nvme.Device
	image imageFile
}

// ReadAt checks after the read, because a write sets the file's time before it
// changes the data. It ignores the change time, which a new link or mode sets too.
func (d checkedDevice) ReadAt(p []byte, offset int64) (int, error) {
	n, err := d.Device.ReadAt(p, offset)
	if now := d.image.statIfSameFile(); now != nil && !now.ModTime().Equal(d.image.opened.ModTime()) {
		return 0, errImageWritten
	}
	return n, err
}
