package ext4

import (
	"syscall"

	"github.com/duet/duet/ext4/internal/volume"
)

// Further values of whence for [File.Seek]. They are Linux's SEEK_DATA and SEEK_HOLE. Both give ENXIO for an
// offset at or beyond the end of the file. Space that is allocated but was never written counts as a hole.
const (
	// SeekData finds the first byte from the offset on that is not in a hole, or gives ENXIO.
	SeekData = 3
	// SeekHole finds the first hole from the offset on, or else the end of the file.
	SeekHole = 4
)

// Allocate reserves space for n bytes at off, so that writing them later does not
// run out of it. The file grows if they end beyond it, and the new bytes read as zeroes.
func (f *File) Allocate(off, n int64) error { return f.allocate(0, off, n) }

// Preallocate is [File.Allocate], but leaves the file's size as it is. [File.Truncate]
// gives back the space beyond the end, unless it makes the file longer.
func (f *File) Preallocate(off, n int64) error { return f.allocate(volume.KeepSize, off, n) }

// PunchHole makes n bytes at off read as zeroes, and frees the whole blocks among them. The file keeps its size.
func (f *File) PunchHole(off, n int64) error {
	return f.allocate(volume.PunchHole|volume.KeepSize, off, n)
}

// ZeroRange is [File.Allocate], but also makes the bytes that the file had there read as zeroes. It does not write whole blocks.
func (f *File) ZeroRange(off, n int64) error { return f.allocate(volume.ZeroRange, off, n) }

func (f *File) allocate(mode volume.AllocateMode, off, n int64) error {
	return f.syncIfRequested(f.use("fallocate", func() error {
		if !writable(f.flag) {
			return syscall.EBADF
		}
		return f.fsys.volume.Allocate(f.node, mode, off, n)
	}))
}
